"""The two products of attention: a few rows in fp32, times a small matrix in fp16."""

from dataclasses import dataclass

from engines.native.code import F32, Array, Operand, Value, Variable
from engines.native.kernels.arithmetic import multiply_add

_TILE_VECTORS = 4
_LINE_HALVES = 32


@dataclass(frozen=True)
class Rows:
    first: Array
    stride: int

    def __getitem__(self, row: Operand) -> Array:
        return self.first + row * self.stride

    def __add__(self, count: Operand) -> "Rows":
        return Rows(self[count], self.stride)


def accumulate(
    count: Value, most: int, out: Rows, left: Rows, right: Rows, depth: Operand, upcoming: Array
) -> None:
    """out += left @ right, for `count` rows. Meanwhile fetches `upcoming`, of `right`'s size."""
    code, width = count.code, right.stride
    for rows in map(range, code.for_each_count(count, most)):
        for start in range(0, width, _TILE_VECTORS * code.lanes):
            columns = range(start, min(width, start + _TILE_VECTORS * code.lanes), code.lanes)
            totals = {(r, c): Variable(out[r].vector(c)) for r in rows for c in columns}
            with code.loop(0, depth) as step:
                for column in columns[:: _LINE_HALVES // code.lanes]:
                    (upcoming + (step * width + column)).prefetch()
                factors = {c: right[step].vector(c).cast("fpext", F32) for c in columns}
                for (row, column), total in totals.items():
                    total.value = multiply_add(factors[column], left[row][step], total.value)
            for (row, column), total in totals.items():
                out[row][column] = total.value
