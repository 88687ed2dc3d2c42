"""The two matmuls of attention: a tile of rows in fp32, times a small matrix in fp16."""

from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F16, F32, Rows, Value, Variable

_LINE_HALVES = 32


@dataclass(frozen=True)
class HalfMatmul(Kernel):
    """out = left @ right, plus `out` if it `adds`. It prefetches `upcoming`, of `right`'s size."""

    PARAMETERS = {
        "rows": None, "depth": None, "out": F32, "left": F32, "right": F16, "upcoming": F16,
    }  # fmt: skip

    width: int
    left_stride: int
    out_stride: int
    adds: bool

    def emit(self, code: Code) -> None:
        for count in code.for_each_count(code.integers["rows"], code.target.schedule.tile_rows):
            tile_width = code.target.schedule.float_vectors[count > 2] * code.lanes
            rest = self.width % tile_width
            with code.loop(0, self.width - rest, tile_width) as start:
                self._tile(code, range(count), start, tile_width)
            if rest:
                self._tile(code, range(count), code.value(self.width - rest), rest)

    def _tile(self, code: Code, rows: range, start: Value, width: int) -> None:
        out = Rows(code.arrays["out"] + start, self.out_stride)
        left = Rows(code.arrays["left"], self.left_stride)
        right, upcoming = (Rows(code.arrays[n] + start, self.width) for n in ("right", "upcoming"))
        columns = range(0, width, code.lanes)
        totals = {
            (row, column): Variable(out[row].vector(column) if self.adds else code.floats(0))
            for row, column in product(rows, columns)
        }
        with code.loop(0, code.integers["depth"]) as step:
            for column in range(0, width, _LINE_HALVES):
                (upcoming[step] + column).prefetch()
            factors = {
                column: code.target.from_halves(right[step].vector(column)) for column in columns
            }
            for (row, column), total in totals.items():
                total.value = fma(factors[column], left[row][step], total.value)
        for (row, column), total in totals.items():
            out[row][column] = total.value
