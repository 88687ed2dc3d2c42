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
ROUNDING_NORM = 2
"""The most that rounding adds to the norm of half a block."""


class Dot(ABC):
    """A running sum in each 32-bit lane, of the products of that lane's four bytes."""

    @abstractmethod
    def add(self, weights: Value, inputs: Value) -> None:
        """Weights are unsigned, and inputs lie within ±LARGEST_INPUT."""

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
        largest_pair = 2 * LARGEST_INPUT * self.weights.largest_code
        return self.target.dot(start, self.target.largest_word // largest_pair)


@dataclass(frozen=True)
class Target(ABC):
    token_cost: ClassVar[float]
    """What one more token adds to a step of one, as a share of its time."""
    largest_word: ClassVar[int] = 0
    """If a `Dot` first adds neighbouring products in half a lane, the most that fits there."""

    name: str
    cpu: str
    """LLVM's name for the oldest that has it."""
    features: tuple[str, ...]
    lanes: int
    """The 32-bit values in a vector."""
    tile_rows: int
    """How many rows' sums the registers hold at once. At most MOST_TILE_ROWS."""

    @abstractmethod
    def dot(self, start: Value, run: int) -> Dot:
        """The sum of each `run` pairs of products must be within any `largest_word`."""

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
