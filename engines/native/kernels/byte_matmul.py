"""The two matmuls of attention in bytes: a tile of rows, times a page's keys or values."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value
from engines.native.formats.format import BLOCK, GROUP, GROUPS
from engines.native.targets.target import Target, Weights
from engines.native.targets.unit import ByteTile
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

SCALES_BYTES = 4 * PAGE_TOKENS
"""A float for each position stands before the codes."""
KEYS = Weights(largest_code=255, zero_point=128, largest_norm=240)
VALUE_RUN = 4
"""Values are summed in runs of that many groups of positions, and where words must hold
their sums, those are evenly spread over the page."""


_Right: TypeAlias = Callable[[Value, int], dict[int, Value]]
"""The bytes of the group that lies so far after another, by column."""


def tile_columns(target: Target, rows: int, width: int) -> range:
    """Those that a tile covers at a time, of that many."""
    is_wide = rows <= target.schedule.wide_rows and width % (4 * target.lanes) == 0
    return range(0, (4 if is_wide else 2) * target.lanes, target.lanes)


def byte_tile(code: Code, rows: int, columns: range) -> ByteTile:
    return code.target.unit.byte_tile(code, rows, columns)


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
