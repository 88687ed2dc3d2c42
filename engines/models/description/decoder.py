"""Branches, blocks, and the model that they make."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from engines.models.description.attention import (
    Attention,
    CrossAttention,
)
from engines.models.description.basics import (
    Linear,
    Norm,
    RMSNorm,
)
from engines.models.description.feed_forward import (
    MLP,
    Experts,
    GatedMLP,
    LayerInput,
    Unchanged,
)
from engines.models.description.recurrent import (
    GatedDeltaNet,
    Mamba2,
    ShortConvolution,
)
from engines.models.description.streams import (
    AltUp,
    Correction,
    NGramInput,
    Prediction,
    StreamMix,
)

_LM_HEAD = Linear(("lm_head",))


@dataclass(frozen=True)
class Sum:
    """Each branch reads the residual stream itself."""

    branches: tuple["Residual", ...]


Body: TypeAlias = (
    Attention
    | CrossAttention
    | ShortConvolution
    | GatedDeltaNet
    | Mamba2
    | MLP
    | GatedMLP
    | Experts
    | LayerInput
    | Unchanged
    | Sum
)


@dataclass(frozen=True)
class Residual:
    """x + scale * after(body(before(x)))"""

    before: Norm | None
    body: Body
    after: Norm | None = None
    scale: float = 1
    sum_scale: str | float | None = None
    """It multiplies the whole sum. It may be a tensor of one number."""
    sum_norm: Norm | None = None
    streams: StreamMix | None = None


@dataclass(frozen=True)
class Block:
    mixer: Residual
    """Or its only branch, of any kind."""
    feed_forward: Residual | None = None
    layer_input: Residual | None = None
    before: NGramInput | Prediction | None = None
    after: Correction | None = None
    cross_attention: Residual | None = None

    @property
    def branches(self) -> list[Residual]:
        in_order = self.mixer, self.cross_attention, self.feed_forward, self.layer_input
        return [own for own in in_order if own]

    @property
    def attention(self) -> Attention | None:
        body = self.mixer.body
        bodies = [own.body for own in body.branches] if isinstance(body, Sum) else [body]
        return next((own for own in bodies if isinstance(own, Attention)), None)


@dataclass(frozen=True)
class LayerEmbeddings:
    """For each layer: (norm(projection(embedding) / √width) + √size * the table's row) / √2"""

    name: str
    size: int
    layers: int
    projection: Linear
    norm: RMSNorm
    tokens: int | None = None
    """If the table has only that many rows. Later tokens take its first."""


@dataclass(frozen=True)
class Embedding:
    name: str = "model.embed_tokens"
    scale: float = 1
    positions: str | None = None
    """A learned table, whose rows are added."""
    per_layer: LayerEmbeddings | None = None
    norm_epsilon: float | None = None
    """With one, each row is divided by its root mean square."""


@dataclass(frozen=True)
class Head:
    norm: Norm | None
    vocab_size: int
    tied_to: str | None
    """The embedding that serves, in a checkpoint that lacks the head's own tensor."""
    projection: Linear = _LM_HEAD
    scale: float = 1
    softcap: float | None = None


@dataclass(frozen=True)
class Naming:
    block: str = "model.layers.{}."
    optional_prefix: str = ""
    """What some checkpoints leave off the start of their names."""
    unread: tuple[str, ...] = (r"\.inv_freq$",)
    """Regexes for stored tensors that follow from the config, or that no text passes through."""
    renamed: tuple[tuple[str, str], ...] = ()
    """A regex for a part of the stored names, and what the description has there."""


@dataclass(frozen=True)
class ImageTokens:
    """How a decoder takes the tokens of an image. Their embeddings come from its vision encoder."""

    most: int
    """Of one view."""
    stand_in: int = 0
    """The token whose embeddings for each layer they get."""
    later_features: int = 0
    """After each of that many first blocks, the encoder has more to add to them."""
    axes: tuple[int, ...] = ()
    """For each of RoPE's frequencies, what turns it: 0 the image's start, 1 a token's row, 2 its
    column. An image then takes as many positions as its longer side has tokens."""


@dataclass(frozen=True)
class Decoder:
    width: int
    context: int
    embedding: Embedding
    blocks: tuple[Block, ...]
    head: Head
    naming: Naming
    images: ImageTokens | None = None
    streams: StreamMix | AltUp | None = None
    """If it has several: how the head reads them."""

    @property
    def attentions(self) -> list[Attention]:
        return [block.attention for block in self.blocks if block.attention]

    @property
    def sees_whole_images(self) -> bool:
        """Whether an image's tokens see the later ones, and so must run in one step."""
        return any(own.sees_ahead == "its image" for own in self.attentions)

    @property
    def longest_short_text(self) -> float:
        """Past this, all of a text's positions turn at other frequencies."""
        ropes = (own.rope for own in self.attentions)
        return min((rope.longest_short_text for rope in ropes if rope), default=math.inf)


def with_attention(block: Block, **changes: Any) -> Block:
    """With these fields of its attention changed."""
    attention = block.mixer.body
    assert isinstance(attention, Attention)
    return replace(block, mixer=replace(block.mixer, body=replace(attention, **changes)))
