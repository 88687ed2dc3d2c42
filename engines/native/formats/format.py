"""How a block of weights is stored and unpacked. It knows no instruction set.

A matrix is cut into panels of 32 outputs, and a panel into blocks of 32 inputs. A block's inputs go
in groups of four, since a dot product multiplies four bytes in each lane.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.values import Array, Value

PANEL = BLOCK = 32
GROUP = 4


def padded(size: int, unit: int = BLOCK) -> int:
    return size + -size % unit


@dataclass(frozen=True)
class WeightFormat(ABC):
    """A weight is scale * (code - zero_point). A change needs a new `store.FORMAT_VERSION`."""

    bits: ClassVar[int]
    """Of a code."""
    zero_point: ClassVar[int]
    block_bytes: ClassVar[int]

    @abstractmethod
    def pack(self, weights: NDArray[Any]) -> NDArray[np.uint8]:
        """From [outputs, inputs] in whole panels, to [panels, blocks, block_bytes]."""

    @abstractmethod
    def codes(self, block: Array, group: int, output: int) -> Value:
        """Unsigned bytes: the group's four for each of a vector of outputs."""

    @abstractmethod
    def scales(self, block: Array, output: int) -> Value:
        """Floats, for a vector of outputs."""
