"""The words in which a family describes an encoder: of texts, images or sound."""

from dataclasses import dataclass
from typing import Literal

from engines.models.description import Activation, Block, Decoder, LayerNorm, Linear, Naming, Norm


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
    stored: Literal["convolution", "by pixel", "by frame"] = "convolution"
    """The others are matrices, over (row, column, channel) or (frame, channel, row, column)."""
    rescaled: tuple[float, float] = (1, 0)
    """What it multiplies the processor's pixels by, and then adds."""


@dataclass(frozen=True)
class Places:
    """Learned positions: a square that is stretched over an image, or a table for each axis."""

    name: str
    side: int
    by_axis: bool = False
    """Columns first, and then rows."""
    aligns: Literal["corners", "edges"] = "corners"
    """With edges, the square's cells cover the image, and zeros lie around them."""
    exchanges_sides: bool = False
    """It is stretched to as many rows as the image has columns, and both are read line by line."""


@dataclass(frozen=True)
class Windows:
    """Squares that tile an image from its top left. In these blocks, a patch sees only its own."""

    side: int
    """In patches. It holds whole tokens."""
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    linear: Linear
    size: int
    activation: Activation | None = None


@dataclass(frozen=True)
class Merger:
    """Makes one token for the decoder of each square of patches."""

    projection: Linear
    patch_norm: Norm | None = None
    averages: bool = False
    """Otherwise the patches are laid side by side."""
    scale: float = 1
    standardised_by: tuple[str, str] | None = None
    """What is then taken off, and what the rest is multiplied by."""
    token_norm: Norm | None = None
    hidden: tuple[Layer, ...] = ()
    """What a token passes before the projection."""
    by_channel: bool = False
    """The first matrix has each channel's patches together, and not each patch's channels."""
    last_norm: Norm | None = None


@dataclass(frozen=True)
class VisionEncoder:
    width: int
    out_width: int
    patches: Patches
    places: Places | None
    blocks: tuple[Block, ...]
    merged_side: int
    """Of the square of patches that makes a token."""
    merger: Merger
    naming: Naming
    early_mergers: tuple[tuple[int, Merger], ...] = ()
    """Each reads what the block of that number puts out, for the decoder's `later_features`."""
    first_norm: Norm | None = None
    windows: Windows | None = None
    columns_first: bool = False
    """Whether a patch's column turns the first half of RoPE's pairs, and not its row."""


@dataclass(frozen=True)
class Subsampling:
    """Two convolutions over three frames, each with a GELU. The second halves their number."""

    names: tuple[str, str]
    mels: int
    positions: Table
    """What is then added."""


@dataclass(frozen=True)
class AudioEncoder:
    width: int
    subsampling: Subsampling
    blocks: tuple[Block, ...]
    last_norm: Norm
    naming: Naming


@dataclass(frozen=True)
class Recognizer:
    """A model that writes down what it hears. The decoder attends to the encoder's states."""

    encoder: AudioEncoder
    decoder: Decoder
