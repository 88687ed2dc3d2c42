"""What kernels need to know of an instruction set. It knows no model and no weight format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, NamedTuple

from engines.native.compiler.code import Code
from engines.native.compiler.math import largest_magnitude
from engines.native.compiler.values import F16, F32, I8, Array, Value

MOST_TILE_ROWS = 16
LARGEST_INPUT = 127
ROUNDING_NORM = 2
"""The most that rounding adds to the norm of half a block."""


class Dot(ABC):
    """A running sum in each 32-bit lane, of the products of that lane's four bytes."""

    @abstractmethod
    def add(self, weights: Value, inputs: Value) -> None:
        """Weights are as `Products.operand` gives them. Inputs lie within ±LARGEST_INPUT."""

    @abstractmethod
    def total(self) -> Value: ...

    def floats(self) -> Value:
        return self.total().cast("sitofp", F32)


class _Added(Dot):
    def __init__(self, earlier: Value, dot: Dot) -> None:
        self._earlier, self._dot = earlier, dot

    def add(self, weights: Value, inputs: Value) -> None:
        self._dot.add(weights, inputs)

    def total(self) -> Value:
        return self._earlier + self._dot.total()


class Weights(NamedTuple):
    """What is known of a block of 32 unsigned codes, each of which is a level and a zero point."""

    largest_code: int
    zero_point: int
    largest_norm: int = 0
    """If it is bounded: of the levels at the first two places of each four, and of the others."""


class Products:
    """How inputs are rounded for some weights, and multiplied by them with no overflow."""

    takes_codes: ClassVar[bool] = True
    """Whether `operand` has nothing to do."""

    def __init__(self, target: "Target", weights: Weights) -> None:
        self.target, self.weights = target, weights

    def largest_input(self, block: list[Value]) -> Value:
        """What must be scaled to no more than LARGEST_INPUT."""
        return largest_magnitude(block)

    def operand(self, codes: Value) -> Value:
        """What a `Dot` takes for these weights."""
        return codes

    def start(self, codes: list[Value]) -> Value:
        """The 32 bits that take the zero point off a sum over these inputs."""
        return reduce(Value.__add__, codes).sum() * -self.weights.zero_point

    def dot(self, start: Value) -> Dot:
        """For one block."""
        largest_pair = 2 * LARGEST_INPUT * self.weights.largest_code
        return self.target.dot(start, self.target.largest_word // largest_pair)

    def continued(self, earlier: Value, start: Value) -> Dot:
        """For one more block under the same scales."""
        return _Added(earlier, self.dot(start))


class SignedProducts(Products):
    """Weights lose their zero point before they are multiplied."""

    takes_codes = False

    def operand(self, codes: Value) -> Value:
        return codes - self.weights.zero_point

    def start(self, codes: list[Value]) -> Value:
        return codes[0].code.constant(0, codes[0].element)

    def dot(self, start: Value) -> Dot:
        return self.target.dot(start.code.constant(0, start.element).broadcast(start.lanes), 0)

    def continued(self, earlier: Value, start: Value) -> Dot:
        return self.target.dot(earlier, 0)


@dataclass(frozen=True)
class Target(ABC):
    token_cost: ClassVar[float]
    """What one more token adds to a step of one, as a share of its time."""
    largest_word: ClassVar[int] = 0
    """If a `Dot` first adds neighbouring products in half a lane, the most that fits there."""
    largest_code: ClassVar[int] = 255
    """That a `Dot` takes as a weight with no zero point."""
    rows_together: ClassVar[int] = 1
    """2 if it has a `paired_dot`."""
    lines_a_turn: ClassVar[int] = 0
    """What a product of many rows prefetches in a turn, where a loop for that costs too much."""
    multiply_add: ClassVar[str] = "fma"
    """LLVM's intrinsic."""
    spins: ClassVar[int] = 2000
    """The turns of a spin loop that take some tens of microseconds."""

    name: str
    cpu: str
    """LLVM's name for the oldest that has it."""
    features: tuple[str, ...]
    lanes: int
    """The 32-bit values in a vector."""
    tile_rows: int
    """How many rows' sums the registers hold at once. At most MOST_TILE_ROWS."""
    read_streams: int = 1
    """From how many pages at once a core reads memory fastest. A power of two."""

    @abstractmethod
    def dot(self, start: Value, run: int) -> Dot:
        """The sum of each `run` pairs of products must be within any `largest_word`."""

    def paired_dot(self, start: Value | None, code: Code) -> Dot:
        """Eight inputs of two rows, times eight weights of two outputs: four sums, row by row.

        With no `start`, it is for one block.
        """
        raise NotImplementedError

    def products(self, weights: Weights) -> Products:
        return Products(self, weights)

    def broadcast(self, words: Array, index: int) -> Value:
        """Four inputs, in each lane. Their neighbours are likely to be next."""
        return words[index].broadcast(self.lanes).bitcast(I8, 4 * self.lanes)

    @abstractmethod
    def tile_vectors(self, rows: int) -> int:
        """How many vectors of sums the registers hold for each of that many rows."""

    @property
    def wide_rows(self) -> int:
        """For how many rows the registers hold four vectors of sums in integers alone."""
        return self.tile_rows // 2

    def float_vectors(self, rows: int) -> int:
        """The same, where there are no sums in integers beside them."""
        return self.tile_vectors(rows)

    def from_halves(self, halves: Value) -> Value:
        return halves.cast("fpext", F32)

    def to_halves(self, floats: Value) -> Value:
        return floats.cast("fptrunc", F16)

    @abstractmethod
    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        """For each byte, which is below 16, the table's."""

    @abstractmethod
    def pause(self, code: Code) -> None:
        """One turn of a spin loop."""
