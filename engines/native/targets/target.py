"""What kernels need to know of an instruction set. It knows no model and no weight format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

from engines.native.compiler.code import Code
from engines.native.compiler.math import largest_magnitude
from engines.native.compiler.values import Value

MOST_TILE_ROWS = 16
LARGEST_INPUT = 127


class Dot(ABC):
    """A running sum in each 32-bit lane, of the products of that lane's four bytes."""

    @abstractmethod
    def add(self, weights: Value, inputs: Value) -> None:
        """Weights are unsigned, and inputs lie within ±127."""

    @abstractmethod
    def total(self) -> Value: ...


class Weights(NamedTuple):
    """What is known of a block of 32 unsigned codes, each of which is a level and a zero point."""

    largest_code: int
    zero_point: int
    largest_norm: int = 0
    """If it is bounded: of the levels at the first two places of each four, and of the others."""


class Products:
    """How inputs are rounded for some weights, and multiplied by them with no overflow."""

    def __init__(self, target: "Target", weights: Weights) -> None:
        self.target, self.weights = target, weights

    def largest_input(self, block: list[Value]) -> Value:
        """What must be scaled to no more than LARGEST_INPUT."""
        return largest_magnitude(block)

    def start(self, codes: list[Value]) -> Value:
        """The 32 bits that take the zero point off a sum over these inputs."""
        return reduce(Value.__add__, codes).sum() * -self.weights.zero_point

    def dot(self, start: Value) -> Dot:
        return self.target.dot(start, 2 * LARGEST_INPUT * self.weights.largest_code)


@dataclass(frozen=True)
class Target(ABC):
    token_cost: ClassVar[float]
    """What one more token adds to a step of one, as a share of its time."""
    largest_pair: ClassVar[int] = 2 * 255 * LARGEST_INPUT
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

    def products(self, weights: Weights) -> Products:
        return Products(self, weights)

    @abstractmethod
    def tile_vectors(self, rows: int) -> int:
        """How many vectors of sums the registers hold for each of that many rows."""

    @abstractmethod
    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        """For each byte, which is below 16, the table's."""

    @abstractmethod
    def pause(self, code: Code) -> None:
        """One turn of a spin loop."""
