"""The two matmuls of attention in bytes: a tile of rows, times a page's keys or values."""

from abc import abstractmethod
from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value, Variable
from engines.native.formats.format import BLOCK, GROUP, GROUPS
from engines.native.targets.target import Weights
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

SCALES_BYTES = 4 * PAGE_TOKENS
"""A float for each position stands before the codes."""
KEYS = Weights(largest_code=255, zero_point=128, largest_norm=240)
VALUE_RUN = 4
"""Values are summed in runs of that many groups of positions, evenly spread over the page."""

_Sums = dict[tuple[int, int], Variable]


class LeftRow:
    """Its codes, its scale, and for a query what each block's sum starts from."""

    def __init__(self, first: Array, depth: int) -> None:
        self.codes, self.scale = first, (first + depth).of(F32)
        self.starts = self.scale.of(I32) + 1

    @staticmethod
    def size(depth: int) -> int:
        return depth + 4 + 4 * depth // BLOCK

    def group(self, index: Value) -> Value:
        lanes = index.code.lanes
        return self.codes.of(I32)[index].broadcast(lanes).bitcast(I8, GROUP * lanes)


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
            is_wide = 2 * count <= tile_rows and self.width % (4 * code.lanes) == 0
            columns = range(0, (4 if is_wide else 2) * code.lanes, code.lanes)
            with code.loop(0, self.width, columns.stop) as first:
                zero = code.constant(0, I32).broadcast(code.lanes)
                sums = {place: Variable(zero) for place in product(range(count), columns)}
                self._sum(sums, left, first, columns)
                for (row, column), total in sums.items():
                    out = Rows(code.arrays["out"], self.out_stride)[row] + first + column
                    floats = total.value.cast("sitofp", F32)
                    out[0] = self._result(floats, left[row].scale[0], first + column, out)

    def _right(self, group: Value, first: Value, columns: range) -> dict[int, Value]:
        code, at = group.code, (group * self.width + first) * GROUP + SCALES_BYTES
        for line in range(0, columns.stop * GROUP, LINE):
            (code.arrays["upcoming"] + at + line).prefetch()
        codes = code.arrays["right"] + at
        return {column: codes.vector(column * GROUP, GROUP * code.lanes) for column in columns}

    @abstractmethod
    def _sum(self, sums: _Sums, left: list[LeftRow], first: Value, columns: range) -> None: ...

    @abstractmethod
    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value: ...


class KeyProduct(_ByteMatmul):
    """out = queries @ keys, with the keys as unsigned weights."""

    def _sum(self, sums: _Sums, left: list[LeftRow], first: Value, columns: range) -> None:
        code, products = first.code, first.code.target.products(KEYS)
        with code.loop(0, self.depth // BLOCK) as block:
            starts = [row.starts[block].broadcast(code.lanes) for row in left]
            dots = {(row, column): products.dot(starts[row]) for row, column in sums}
            for group in (block * GROUPS + index for index in range(GROUPS)):
                keys = self._right(group, first, columns)
                for row, queries in enumerate(own.group(group) for own in left):
                    for column in columns:
                        dots[row, column].add(keys[column], queries)
            for place, dot in dots.items():
                sums[place].value += dot.total()

    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value:
        return total * scale * total.code.arrays["right"].of(F32).vector(column)


class ValueProduct(_ByteMatmul):
    """out += weights @ values. The weights are unsigned, and have the values' scales in them."""

    def _sum(self, sums: _Sums, left: list[LeftRow], first: Value, columns: range) -> None:
        code, runs = first.code, self.depth // GROUP // VALUE_RUN
        with code.loop(0, runs) as run:
            dots = {place: code.target.dot(total.value, VALUE_RUN) for place, total in sums.items()}
            for group in (run + index * runs for index in range(VALUE_RUN)):
                values = self._right(group, first, columns)
                for row, weights in enumerate(own.group(group) for own in left):
                    for column in columns:
                        dots[row, column].add(weights, values[column])
            for place, dot in dots.items():
                sums[place].value = dot.total()

    def _result(self, total: Value, scale: Value, column: Value, out: Array) -> Value:
        return fma(total, scale, out.vector())
