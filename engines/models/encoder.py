"""The words in which a family describes an encoder, of texts or images. Blocks are a decoder's."""

from dataclasses import dataclass
from typing import Literal

from engines.models.description import MLP, Block, LayerNorm, Linear, Naming, Norm


@dataclass(frozen=True)
class Table:
    name: str
    rows: int


@dataclass(frozen=True)
class Classifier:
    """A cross-encoder's score: output(norm(activation(dense(the pooled states))))"""

    dense: Linear
    activation: Literal["tanh", "gelu"]
    output: str
    norm: LayerNorm | None = None
    pooling: Literal["cls", "mean"] = "cls"


@dataclass(frozen=True)
class TextEncoder:
    width: int
    context: int
    words: Table
    blocks: tuple[Block, ...]
    naming: Naming
    word_scale: float = 1
    positions: Table | None = None
    padding_id: int | None = None
    """With one, positions count from one past it, and that token keeps it as its position."""
    segments: Table | None = None
    """By which text of a pair a token is in."""
    first_norm: Norm | None = None
    last_norm: Norm | None = None
    classifier: Classifier | None = None


@dataclass(frozen=True)
class Patches:
    """The projection of each square of pixels."""

    name: str
    size: int
    bias: bool = True
    frames: int = 0
    """If it is made for video, it takes that many copies of a still image."""
    is_flat: bool = False
    """Stored as a matrix over (row, column, channel), and not as a convolution."""
    rescaled: tuple[float, float] = (1, 0)
    """What it multiplies the processor's pixels by, and then adds."""


@dataclass(frozen=True)
class Places:
    """Learned positions: a square that is stretched over an image, or a table for each axis."""

    name: str
    side: int
    by_axis: bool = False
    """Columns first, and then rows."""


@dataclass(frozen=True)
class Merger:
    """Makes one token for the decoder of each square of patches."""

    projection: Linear | MLP
    patch_norm: Norm | None = None
    averages: bool = False
    """Otherwise the patches are laid side by side."""
    scale: float = 1
    standardised_by: tuple[str, str] | None = None
    """What is then taken off, and what the rest is multiplied by."""
    token_norm: Norm | None = None


@dataclass(frozen=True)
class VisionEncoder:
    width: int
    out_width: int
    patches: Patches
    places: Places
    blocks: tuple[Block, ...]
    merged_side: int
    """Of the square of patches that makes a token."""
    merger: Merger
    naming: Naming
    early_mergers: tuple[tuple[int, Merger], ...] = ()
    """Each reads what the block of that number puts out, for the decoder's `later_features`."""
