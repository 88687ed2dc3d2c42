"""The two matmuls of attention in bytes: a tile of rows, times a page's keys or values."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import TypeAlias

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.pairs import Place, by_output, swapped, swapped_rows
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value, Variable
from engines.native.formats.format import BLOCK, GROUP, GROUPS
from engines.native.targets.target import Dot, Target, Weights
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

Right: TypeAlias = Callable[[int], Mapping[int, Value]]
"""A group's bytes, by column."""
DotFor: TypeAlias = Callable[[int, Value], Dot]
"""For a row, and its sum so far."""

SCALES_BYTES = 4 * PAGE_TOKENS
"""A float for each position stands before the codes."""
KEYS = Weights(largest_code=255, zero_point=128, largest_norm=240)
VALUE_RUN = 4
"""Values are summed in runs of that many groups of positions, and where words must hold
their sums, those are evenly spread over the page."""


_Right: TypeAlias = Callable[[Value, int], dict[int, Value]]
"""The bytes of the group that lies so far after another, by column."""


class ByteTile:
    """Integer sums for some rows and vectors of columns, which run on over many groups of bytes."""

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
        dots = {place: code.target.paired_dot(own.value, code) for place, own in self._sums.items()}
        for group in groups[::2]:
            first, second = right(group), right(group + 1)
            vectors = {at: by_output(first[at], second[at]) for at in self._columns}
            for row in range(0, len(left), 2):
                both = left[row], left[min(row + 1, len(left) - 1)]
                pair = swapped(*(words.vector(group - group % code.lanes) for words in both))
                inputs = pair[group // 2 % 2].bitcast(I8, GROUP * code.lanes)
                for column, half in product(self._columns, range(2)):
                    dots[row + half, column].add(vectors[column][half], inputs)
        for place, dot in dots.items():
            self._sums[place].value = dot.total()

    def totals(self) -> dict[Place, Value]:
        rows = swapped_rows(super().totals())
        return {place: total for place, total in rows.items() if place[0] < self._rows}


def tile_columns(target: Target, rows: int, width: int) -> range:
    """Those that a tile covers at a time, of that many."""
    is_wide = rows <= target.wide_rows and width % (4 * target.lanes) == 0
    return range(0, (4 if is_wide else 2) * target.lanes, target.lanes)


def byte_tile(code: Code, rows: int, columns: range) -> ByteTile:
    is_paired = code.target.rows_together > 1 and rows > 2  # Fewer would not repay the shuffles.
    return (_PairedTile if is_paired else ByteTile)(code, rows, columns)


class LeftRow:
    """Its codes, its scale, and for a query what each block's sum starts from."""

    def __init__(self, first: Array, depth: int) -> None:
        self.codes, self.scale = first, (first + depth).of(F32)
        self.starts = self.scale.of(I32) + 1

    @staticmethod
    def size(depth: int) -> int:
        return depth + 4 + 4 * depth // BLOCK


@dataclass(frozen=True)
class _ByteMatmul(Kernel):
    """`right` has [depth / 4, width, 4] codes. It prefetches `upcoming`, of the same size."""

    PARAMETERS = {"rows": None, "out": F32, "left": I8, "right": I8, "upcoming": I8}

    depth: int
    width: int
    out_stride: int

    def emit(self, code: Code) -> None:
        for line in range(0, SCALES_BYTES, LINE):
            (code.arrays["upcoming"] + line).prefetch()
        size, tile_rows = LeftRow.size(self.depth), code.target.tile_rows
        for count in code.for_each_count(code.integers["rows"], tile_rows):
            left = [LeftRow(code.arrays["left"] + row * size, self.depth) for row in range(count)]
            columns = tile_columns(code.target, count, self.width)
            with code.loop(0, self.width, columns.stop) as first:
                tile = byte_tile(code, count, columns)
                self._sum(tile, left, partial(self._right, first, columns))
                for (row, column), total in tile.totals().items():
                    out = Rows(code.arrays["out"], self.out_stride)[row] + first + column
                    floats = total.cast("sitofp", F32)
                    out[0] = self._result(floats, left[row].scale[0], first + column, out)

    def _right(self, first: Value, columns: range, start: Value, group: int) -> dict[int, Value]:
        code, at = start.code, ((start + group) * self.width + first) * GROUP + SCALES_BYTES
        for line in range(0, columns.stop * GROUP, LINE):
            (code.arrays["upcoming"] + at + line).prefetch()
        codes = code.arrays["right"] + at
        return {column: codes.vector(column * GROUP, GROUP * code.lanes) for column in columns}

    @abstractmethod
    def _sum(self, tile: ByteTile, left: list[LeftRow], right: _Right) -> None: ...

    @abstractmethod
    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value: ...


class KeyProduct(_ByteMatmul):
    """out = queries @ keys, with the keys as weights."""

    def _sum(self, tile: ByteTile, left: list[LeftRow], right: _Right) -> None:
        code = left[0].codes.code
        products = code.target.products(KEYS)
        with code.loop(0, self.depth // BLOCK) as block:
            starts = [row.starts[block].broadcast(code.lanes) for row in left]
            tile.add(
                [row.codes.of(I32) + block * GROUPS for row in left],
                partial(right, block * GROUPS),
                range(GROUPS),
                lambda row, total: products.continued(total, starts[row]),
            )

    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value:
        return total * scale * total.code.arrays["right"].of(F32).vector(column)


class ValueProduct(_ByteMatmul):
    """out += weights @ values. The weights are positive, and have the values' scales in them."""

    def _sum(self, tile: ByteTile, left: list[LeftRow], right: _Right) -> None:
        code, runs = left[0].codes.code, self.depth // GROUP // VALUE_RUN
        step, spread = (1, runs) if code.target.largest_word else (VALUE_RUN, 1)
        with code.loop(0, runs * step, step) as start:
            tile.add(
                [row.codes.of(I32) + start for row in left],
                partial(right, start),
                range(0, VALUE_RUN * spread, spread),
                lambda _, total: code.target.dot(total, VALUE_RUN),
                weights_are_left=True,
            )

    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value:
        return fma(total, scale, out.vector())
