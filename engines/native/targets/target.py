"""What kernels need to know of an instruction set. It knows no model and no weight format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from engines.native.compiler.code import Code
from engines.native.compiler.values import Value

MOST_TILE_ROWS = 16


class Dot(ABC):
    """A running sum in each 32-bit lane, of the products of that lane's four bytes."""

    @abstractmethod
    def add(self, weights: Value, inputs: Value) -> None:
        """Weights are unsigned, and inputs lie within ±127."""

    @abstractmethod
    def total(self) -> Value: ...


@dataclass(frozen=True)
class Target(ABC):
    token_cost: ClassVar[float]
    """What one more token adds to a step of one, as a share of its time."""
    largest_pair: ClassVar[int] = 2 * 255 * 127
    """The most that two neighbouring products of a `Dot` may add up to."""

    name: str
    cpu: str
    """LLVM's name for the oldest that has it."""
    features: tuple[str, ...]
    lanes: int
    """The 32-bit values in a vector."""
    tile_rows: int
    """How many rows' sums the registers hold at once. At most MOST_TILE_ROWS."""

    @abstractmethod
    def dot(self, start: Value, largest_pair: int) -> Dot:
        """For products of which no two neighbours add up to more."""

    def bounds_pairs(self, largest_weight: int) -> bool:
        """Whether each two neighbouring inputs are to add up to within ±128, for such weights.

        Whole bytes may need that, and above four bits it pays: the sums are widened half as often.
        """
        return self.largest_pair < Target.largest_pair and largest_weight > 15

    @abstractmethod
    def tile_vectors(self, rows: int) -> int:
        """How many vectors of sums the registers hold for each of that many rows."""

    @abstractmethod
    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        """For each byte, which is below 16, the table's."""

    @abstractmethod
    def pause(self, code: Code) -> None:
        """One turn of a spin loop."""
