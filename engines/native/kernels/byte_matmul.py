"""The two matmuls of attention in bytes: a tile of rows, times a page's keys or values."""

from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I8, I32, Array, Operand, Rows, Value, Variable
from engines.native.formats.format import GROUP
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

SCALES_BYTES = 4 * PAGE_TOKENS
"""A float for each position stands before the codes."""
ZERO_POINT = 128
"""Of keys."""


class LeftRow:
    """A scale, what each of its sums starts from, and codes."""

    def __init__(self, first: Array) -> None:
        self.scale, self.start, self.codes = first.of(F32), first.of(I32) + 1, first + 8

    @staticmethod
    def size(depth: int) -> int:
        return 8 + depth

    def write(self, codes: list[Value], scale: Value, start: Operand) -> None:
        self.scale[0], self.start[0] = scale, start
        for index, own in enumerate(codes):
            self.codes[index * own.lanes] = own.cast("trunc", I8)


@dataclass(frozen=True)
class ByteMatmul(Kernel):
    """out = left @ keys, or out += left @ values. It prefetches `upcoming`, of `right`'s size.

    Keys are unsigned, and their scales are applied here. Values' scales are in the unsigned left.
    """

    PARAMETERS = {
        "rows": None, "groups": None, "out": F32, "left": I8, "right": I8, "upcoming": I8,
    }  # fmt: skip

    width: int
    left_stride: int
    out_stride: int
    is_of_keys: bool

    def emit(self, code: Code) -> None:
        for line in range(0, SCALES_BYTES, LINE):
            (code.arrays["upcoming"] + line).prefetch()
        for count in code.for_each_count(code.integers["rows"], code.target.tile_rows):
            tile_width = code.target.tile_vectors(count) * code.lanes
            rest = self.width % tile_width
            with code.loop(0, self.width - rest, tile_width) as start:
                self._tile(code, range(count), start, tile_width)
            if rest:
                self._tile(code, range(count), code.value(self.width - rest), rest)

    def _tile(self, code: Code, rows: range, start: Value, width: int) -> None:
        left = [LeftRow(code.arrays["left"] + row * self.left_stride) for row in rows]
        right, upcoming = (
            Rows(code.arrays[name] + (start * GROUP + SCALES_BYTES), self.width * GROUP)
            for name in ("right", "upcoming")
        )
        columns, size = range(0, width, code.lanes), GROUP * code.lanes
        sums = {
            (row, column): Variable(left[row].start[0].broadcast(code.lanes))
            for row, column in product(rows, columns)
        }
        with code.loop(0, code.integers["groups"]) as group:
            for line in range(0, width * GROUP, LINE):
                (upcoming[group] + line).prefetch()
            cached = {column: right[group].vector(column * GROUP, size) for column in columns}
            for (row, column), total in sums.items():
                own = left[row].codes.of(I32)[group].broadcast(code.lanes).bitcast(I8, size)
                dot = code.target.dot(total.value, code.target.largest_pair)
                dot.add(*((cached[column], own) if self.is_of_keys else (own, cached[column])))
                total.value = dot.total()
        out = Rows(code.arrays["out"] + start, self.out_stride)
        for (row, column), total in sums.items():
            floats, scale = total.value.cast("sitofp", F32), left[row].scale[0]
            if self.is_of_keys:
                scales = code.arrays["right"].of(F32).vector(start + column)
                out[row][column] = floats * scale * scales
            else:
                out[row][column] = fma(floats, scale, out[row].vector(column))
