"""Matrices and norms, which all other parts are made of."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Activation = Literal["silu", "gelu", "gelu_tanh", "squared_relu", "none"]


class Slab(NamedTuple):
    """Where each head's matrix lies in a tensor that has a run of rows for each head."""

    rows: int
    """Of a run."""
    start: int


@dataclass(frozen=True)
class Linear:
    names: tuple[str, ...]
    """One for each part of the output, or a single one that holds them all. {} is an expert."""
    bias: bool = False
    transposed: bool = False
    """Stored as [inputs, outputs]."""
    holds: tuple[int, ...] = ()
    """How many parts each name holds, where that is neither one nor all."""
    groups: tuple[int, ...] = ()
    """For each tensor: it is that many runs of outputs, each with its share of every part."""
    stacked: str | None = None
    """All experts' matrices in one tensor, which serves if the checkpoint has it."""
    is_mxfp4: bool = False
    is_clipped: bool = False
    """Each name's module stands beside the least and the most that its inputs and outputs are."""
    slab: Slab | None = None
    beside: str | None = None
    """Another tensor, which takes the second half of the inputs."""
    unbiased: tuple[str, ...] = ()
    """The names that have no bias, though the others do."""

    @property
    def tensors(self) -> tuple[str, ...]:
        return self.names or (str(self.stacked),)

    def has_bias(self, name: str) -> bool:
        """By a whole name."""
        return self.bias and not name.endswith(self.unbiased)

    def held(self, parts: int) -> tuple[int, ...]:
        """How many of that many parts each name holds."""
        return self.holds or (parts // len(self.names),) * len(self.names)


def linear(*names: str, bias: bool = False, transposed: bool = False) -> Linear:
    return Linear(names, bias, transposed)


@dataclass(frozen=True)
class RMSNorm:
    name: str | None
    """None for one without gains."""
    epsilon: float
    gain_offset: float = 0
    groups: int = 1
    """That many equal runs of a row are normalised apart."""


@dataclass(frozen=True)
class LayerNorm:
    name: str
    epsilon: float
    bias: bool = True


Norm: TypeAlias = RMSNorm | LayerNorm


@dataclass(frozen=True)
class QKNorm:
    query: Norm
    key: Norm
    across_heads: bool = False
