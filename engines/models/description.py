"""The words in which a family says what its models compute.

A name is a tensor's in the checkpoint, less `.weight` or `.bias`, and inside a block less the
block's prefix. The defaults are Llama's. Equal parts are compiled once.
"""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from engines.models.rope import Rope

Activation = Literal["silu", "gelu_tanh"]


@dataclass(frozen=True)
class Linear:
    names: tuple[str, ...]
    """One for each part of the output, or a single one that holds them all."""
    bias: bool = False
    transposed: bool = False
    """Stored as [inputs, outputs]."""
    smoothed_by: str | None = None
    """The norm before it, if a few of its gains are so large that 8-bit inputs would suffer."""


def linear(*names: str, bias: bool = False, transposed: bool = False) -> Linear:
    return Linear(names, bias, transposed)


@dataclass(frozen=True)
class RMSNorm:
    name: str
    epsilon: float
    gain_offset: float = 0


@dataclass(frozen=True)
class LayerNorm:
    name: str
    epsilon: float


Norm: TypeAlias = RMSNorm | LayerNorm


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    dim: int


@dataclass(frozen=True)
class QKNorm:
    query: Norm
    key: Norm
    across_heads: bool = False


@dataclass(frozen=True)
class QueryGrowth:
    """Queries are multiplied by 1 + rate * log(1 + position // interval)."""

    rate: float
    interval: int


@dataclass(frozen=True)
class Attention:
    heads: Heads
    qkv: Linear
    output: Linear
    rope: Rope | None
    window: int | None = None
    """How many positions a token sees, its own included."""
    qk_norm: QKNorm | None = None
    scale: float | None = None
    """Of the scores, in place of one over the root of the head's size."""
    softcap: float | None = None
    query_growth: QueryGrowth | None = None


@dataclass(frozen=True)
class MLP:
    size: int
    activation: Activation
    up: Linear
    down: Linear


@dataclass(frozen=True)
class GatedMLP:
    size: int
    activation: Activation
    gate_up: Linear
    down: Linear


Body: TypeAlias = Attention | MLP | GatedMLP


@dataclass(frozen=True)
class Residual:
    """x + scale * after(body(before(x)))"""

    before: Norm | None
    body: Body
    after: Norm | None = None
    scale: float = 1


@dataclass(frozen=True)
class Block:
    mixer: Residual
    feed_forward: Residual


@dataclass(frozen=True)
class Embedding:
    name: str = "model.embed_tokens"
    scale: float = 1
    positions: str | None = None
    """A learned table, whose rows are added."""


@dataclass(frozen=True)
class Head:
    norm: Norm
    vocab_size: int
    tied_to: str | None
    """The embedding that serves, in a checkpoint that lacks the head's own tensor."""
    projection: Linear = Linear(("lm_head",))
    scale: float = 1
    softcap: float | None = None


@dataclass(frozen=True)
class Naming:
    block: str = "model.layers.{}."
    optional_prefix: str = ""
    """What some checkpoints leave off the start of their names."""
    buffers: tuple[str, ...] = (".inv_freq",)
    """The endings of tensors that older checkpoints store, though they follow from the config."""


@dataclass(frozen=True)
class Decoder:
    width: int
    context: int
    embedding: Embedding
    blocks: tuple[Block, ...]
    head: Head
    naming: Naming

    @property
    def longest_short_text(self) -> float:
        """Past this, all of a text's positions turn at other frequencies."""
        mixers = (block.mixer.body for block in self.blocks)
        ropes = (mixer.rope for mixer in mixers if isinstance(mixer, Attention))
        return min((rope.longest_short_text for rope in ropes if rope), default=math.inf)
