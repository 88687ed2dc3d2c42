"""How a target multiplies a tile of rows by weights, in integers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, TypeAlias

from engines.native.compiler.code import Code
from engines.native.compiler.values import F32, I32, Array, Operand, Value, Variable

if TYPE_CHECKING:
    from engines.native.targets.target import Dot, Products, Weights

Place: TypeAlias = tuple[int, int]
"""A row, and the first of a vector's columns."""
Right: TypeAlias = Callable[[int], Mapping[int, Value]]
"""A group's bytes, by column."""
DotFor: TypeAlias = Callable[[int, Value], "Dot"]
"""For a row, and its sum so far."""


class InputSpan(Protocol):
    """A row's inputs under one scale. A group is four of them."""

    def group(self, block: Operand, group: int) -> Array: ...

    def broadcast(self, block: Operand, group: int) -> Value: ...

    def start(self, part: Operand) -> Value:
        """What takes the weights' zero point off a sum."""

    def factor(self, block: Operand) -> Array:
        """Where blocks have those, they are the span's parts."""

    def correction(self, part: int) -> Value:
        """What the unit's `row_correction` gave."""


class Operands(NamedTuple):
    """Those of one scale: some groups of one block, or several whole blocks."""

    code: Code
    products: "Products"
    rows: Sequence[InputSpan]
    columns: Sequence[int]
    blocks: int
    part: int
    groups: range
    weights: Callable[[Operand, int, int], Value]
    """By block, index and column: one of the vectors that the unit's `packed` gave."""
    stored: Array
    """Where the first column's begin, if they are bytes."""
    prefetch: Callable[[Operand], None]
    """To be called for each block, so that the memory is kept evenly busy."""


class ByteTile:
    """Integer sums for some rows and vectors of columns, which run on over groups in any layout."""

    def __init__(self, code: Code, rows: int, columns: range) -> None:
        zero = code.constant(0, I32).broadcast(code.lanes)
        self._code, self._columns = code, columns
        self._sums = {place: Variable(zero) for place in product(range(rows), columns)}

    def add(
        self,
        left: Sequence[Array],
        right: Right,
        groups: range,
        dot_for: DotFor,
        *,
        weights_are_left: bool = False,
    ) -> None:
        """`left` has each row's groups, as words."""
        dots = {place: dot_for(place[0], total.value) for place, total in self._sums.items()}
        for group in groups:
            vectors = right(group)
            for row, own in enumerate(self._code.target.broadcast(words, group) for words in left):
                for column, other in vectors.items():
                    dots[row, column].add(*((own, other) if weights_are_left else (other, own)))
        for place, dot in dots.items():
            self._sums[place].value = dot.total()

    def totals(self) -> dict[Place, Value]:
        return {place: total.value for place, total in self._sums.items()}


@dataclass(frozen=True)
class MatrixUnit:
    """That of any target: a `Dot`, which is 1 row by a vector of columns by 4 inputs.

    A target declares others. All give the same sums, so a step may take any.
    """

    rows: ClassVar[int] = 1
    """That share a vector of sums. Their inputs take turns, with that many groups at a time."""
    tile_rows: ClassVar[int] = 0
    tile_columns: ClassVar[int] = 0
    """How many of each it takes at a time, if not as the schedule says."""
    packs: ClassVar[bool] = False
    """Whether `packed` has anything to do."""
    corrects: ClassVar[bool] = False
    """Whether each part has a correction for each row, and one more packed vector."""

    def takes(self, weights: "Weights", span: int) -> bool:
        return True

    def products(self, plain: "Products") -> "Products":
        """For weights that it takes, where it needs their inputs rounded in a way of its own."""
        return plain

    def packed(self, codes: list[Value], products: "Products", parts: int) -> list[Value]:
        """From each group's bytes, for one block and one vector of columns."""
        return codes

    def row_correction(self, codes: list[Value], products: "Products") -> Value:
        """A float, from one part's inputs."""
        raise NotImplementedError

    def by_column(self, floats: Value) -> list[Value]:
        """A number for each column, as the sums of each of its `rows` have them."""
        return [floats]

    def by_row(self, floats: Array) -> Value:
        """The same, from a number for each of those rows."""
        return floats.volatile_load(0)  # Kept for the next part, it would push out a sum.

    def arranged(self, tile: Mapping[Place, Value]) -> Mapping[Place, Value]:
        """From rows of columns to the order of the sums, and back."""
        return tile

    def byte_tile(self, code: Code, rows: int, columns: range) -> ByteTile:
        return ByteTile(code, rows, columns)

    @contextmanager
    def in_use(self, is_used: Value) -> Iterator[None]:
        yield

    def multiply(self, operands: Operands) -> dict[Place, Value]:
        """The sums, as floats."""
        dots = self._started(operands)
        if operands.blocks == 1:
            self._add(dots, operands, 0)
            return {place: dot.floats() for place, dot in dots.items()}
        code, has_factors = operands.code, operands.products.largest_factor
        zero = code.constant(0, I32).broadcast(code.lanes)
        sums = {
            place: Variable(zero if has_factors else dot.total()) for place, dot in dots.items()
        }
        with code.loop(0, operands.blocks) as block:
            dots = {
                place: self._continued(own.value, operands, place[0], block)
                for place, own in sums.items()
            }
            self._add(dots, operands, block)
            for place, dot in dots.items():
                sums[place].value = dot.total()
        return {place: own.value.cast("sitofp", F32) for place, own in sums.items()}

    def _started(self, operands: Operands) -> dict[Place, "Dot"]:
        starts = [row.start(operands.part).broadcast(operands.code.lanes) for row in operands.rows]
        return {
            (row, at): operands.products.dot(start)
            for (row, start), at in product(enumerate(starts), operands.columns)
        }

    def _continued(self, total: Value, operands: Operands, row: int, block: Value) -> "Dot":
        if not operands.products.largest_factor:
            return total.code.target.dot(total, 0)
        start, factor = operands.rows[row].start(block), operands.rows[row].factor(block)
        return operands.products.with_factor(total, start.broadcast(total.lanes), factor)

    def _add(self, dots: Mapping[Place, "Dot"], operands: Operands, block: Operand) -> None:
        operands.prefetch(block)
        for group in operands.groups:
            weights = {at: operands.weights(block, group, at) for at in operands.columns}
            for row, inputs in enumerate(own.broadcast(block, group) for own in operands.rows):
                for at in operands.columns:
                    dots[row, at].add(weights[at], inputs)


DOTS = MatrixUnit()
