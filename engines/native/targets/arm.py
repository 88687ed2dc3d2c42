"""NEON with `sdot`, and with `smmla` too. There are 32 registers of 128 bits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from engines.native.compiler.code import Code
from engines.native.compiler.math import ROUNDER, ROUNDER_BITS
from engines.native.compiler.values import F32, I8, I32, VOID, Array, Operand, Value, vector
from engines.native.targets.schedule import Schedule
from engines.native.targets.target import (
    LARGEST_INPUT,
    Dot,
    Products,
    SignedProducts,
    Target,
    Weights,
)
from engines.native.targets.unit import ByteTile, DotFor, MatrixUnit, Operands, Place, Right

_CPU = "neoverse-n1"  # For the generic one, LLVM hoists loads until it runs out of registers.
_DOT = ("neon", "lse", "dotprod")
_LANES = 4
_FULL_BARRIER = 15


class _Dot(Dot):
    def __init__(self, start: Value, instruction: str) -> None:
        self._sum, self._instruction = start, instruction

    def add(self, weights: Value, inputs: Value) -> None:
        # Of `smmla`, the first gives the rows. Of `sdot`, the second may be one lane's.
        operands = (inputs, weights) if self._instruction == "smmla" else (weights, inputs)
        name = f"llvm.aarch64.neon.{self._instruction}.v4i32.v16i8"
        self._sum = weights.code.external(name, self._sum.raw.type, self._sum, *operands)

    def total(self) -> Value:
        return self._sum


class _BlockDot(_Dot):
    """Spares the vector pipes: a load starts it, and a subtraction is cheaper than a conversion.

    A block's sum is within ±2 ** 22. On top of a float's bits, it is the float that much above.
    """

    def __init__(self, code: Code, instruction: str) -> None:
        origin = code.in_memory(vector(I32, _LANES)([ROUNDER_BITS] * _LANES))
        super().__init__(origin.volatile_load(0), instruction)

    def total(self) -> Value:
        return self._sum - ROUNDER_BITS

    def floats(self) -> Value:
        return self._sum.cast("bitcast", F32) - ROUNDER


class _Products(SignedProducts):
    def dot(self, start: Value) -> Dot:
        return _BlockDot(start.code, "sdot")


class Neon(Target):
    largest_code = LARGEST_INPUT

    def dot(self, start: Value, run: int) -> Dot:
        return _Dot(start, "sdot")

    def products(self, weights: Weights) -> Products:
        return _Products(self, weights)

    def broadcast(self, words: Array, index: int) -> Value:
        """`sdot` picks a lane by itself, so one load serves four."""
        lane = index % _LANES
        return words.vector(index - lane).shuffle([lane] * _LANES).bitcast(I8, 4 * _LANES)

    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        own = Value(nibbles.code, nibbles.raw.type(list(table)))
        return nibbles.code.external("llvm.aarch64.neon.tbl1.v16i8", nibbles.raw.type, own, nibbles)

    def pause(self, code: Code) -> None:
        """Most cores take `yield` for no instruction at all."""
        code.external("llvm.aarch64.isb", VOID, code.constant(_FULL_BARRIER, I32))


def _swapped(first: Value, second: Value) -> tuple[Value, Value]:
    """Their first halves, and their second halves. Doing so twice undoes it."""
    return first.shuffle([0, 1, 4, 5], second), first.shuffle([2, 3, 6, 7], second)


def _swapped_rows(tile: Mapping[Place, Value]) -> dict[Place, Value]:
    """A last row with no neighbour pairs with itself."""
    return {
        (row + half, column): own
        for (row, column), first in tile.items()
        if row % 2 == 0
        for half, own in enumerate(_swapped(first, tile.get((row + 1, column), first)))
    }


def _by_column(first: Value, second: Value) -> list[Value]:
    """From two groups' bytes for four columns, to both groups for each half of the columns."""
    first, second = first.bitcast(I32, 4), second.bitcast(I32, 4)
    return [first.shuffle([n, n + 4, n + 1, n + 5], second).bitcast(I8, 16) for n in (0, 2)]


class _PairedTile(ByteTile):
    """Both sides are signed, and groups are consecutive."""

    def __init__(self, code: Code, rows: int, columns: range) -> None:
        super().__init__(code, rows + rows % 2, columns)
        self._rows = rows

    def add(
        self,
        left: Sequence[Array],
        right: Right,
        groups: range,
        dot_for: DotFor,
        *,
        weights_are_left: bool = False,
    ) -> None:
        code = self._code
        dots = {place: _Dot(own.value, "smmla") for place, own in self._sums.items()}
        for group in groups[::2]:
            first, second = right(group), right(group + 1)
            vectors = {at: _by_column(first[at], second[at]) for at in self._columns}
            for row in range(0, len(left), 2):
                both = left[row], left[min(row + 1, len(left) - 1)]
                pair = _swapped(*(words.vector(group - group % code.lanes) for words in both))
                inputs = pair[group // 2 % 2].bitcast(I8, 4 * _LANES)
                for column, half in product(self._columns, range(2)):
                    dots[row + half, column].add(vectors[column][half], inputs)
        for place, dot in dots.items():
            self._sums[place].value = dot.total()

    def totals(self) -> dict[Place, Value]:
        rows = _swapped_rows(super().totals())
        return {place: total for place, total in rows.items() if place[0] < self._rows}


@dataclass(frozen=True)
class Smmla(MatrixUnit):
    """2 rows by 2 columns by 8 inputs. Beside a last row with no neighbour lies whatever was there.

    Two rows' vectors of four columns become two others: both rows of the first two columns, which
    stands in the first row's place, and both rows of the last two.
    """

    rows, packs = 2, True

    def packed(self, codes: list[Value], products: Products, parts: int) -> list[Value]:
        return [half for n in range(0, len(codes), 2) for half in _by_column(*codes[n : n + 2])]

    def by_column(self, floats: Value) -> list[Value]:
        return [*_swapped(floats, floats)]

    def by_row(self, floats: Array) -> Value:
        return floats.vector(0, 2).shuffle([0, 0, 1, 1])

    def arranged(self, tile: Mapping[Place, Value]) -> Mapping[Place, Value]:
        return _swapped_rows(tile)

    def byte_tile(self, code: Code, rows: int, columns: range) -> ByteTile:
        """Two rows would not repay the shuffles."""
        return (_PairedTile if rows > 2 else ByteTile)(code, rows, columns)

    def _started(self, operands: Operands) -> dict[Place, Dot]:
        rows = range(len(operands.rows) + len(operands.rows) % 2)
        return {own: _BlockDot(operands.code, "smmla") for own in product(rows, operands.columns)}

    def _continued(self, total: Value, operands: Operands, row: int, block: Value) -> Dot:
        return _Dot(total, "smmla")

    def _add(self, dots: Mapping[Place, Dot], operands: Operands, block: Operand) -> None:
        operands.prefetch(block)
        for group in operands.groups[::2]:
            for (row, at), dot in dots.items():
                inputs = operands.rows[row - row % 2].group(block, group).of(I8)
                dot.add(operands.weights(block, group + row % 2, at), inputs.vector(0, 4 * _LANES))


_SCHEDULE = Schedule(4, 4, 1, token_cost=0.2, float_vectors=(8, 4), lines_a_turn=2)

TARGETS: tuple[Target, ...] = (
    Neon("NEON smmla", _CPU, (*_DOT, "i8mm"), _LANES, replace(_SCHEDULE, token_cost=0.15), Smmla()),
    Neon("NEON sdot", _CPU, _DOT, _LANES, _SCHEDULE),
)
