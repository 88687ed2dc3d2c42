"""A product's inputs, rounded to 8 bits in blocks.

Rows go in tiles, and a tile block by block, so that a product reads them from start to end. A
row's block is its codes, its scale, and what takes the weights' zero point off their sum.
"""

from collections.abc import Callable
from functools import reduce

from engines.native.code import F32, I8, I32, Array, Code, Operand, Value, Variable
from engines.native.kernels.arithmetic import LOG2_E, exp2, multiply_add, rounded
from engines.native.layout import BLOCK, Matrix

SCALE_AT, CORRECTION_AT, RECORD_BYTES = BLOCK, BLOCK + 4, BLOCK + 8
_LARGEST_CODE = 127

Values = Callable[[Value], Value]
"""A vector of a row, by its offset."""


class PackedRow:
    def __init__(self, packed: Array, row: Value, tile_rows: int, matrix: Matrix) -> None:
        tile = row // tile_rows * (matrix.blocks * tile_rows)
        self._first = packed + (tile + row % tile_rows) * RECORD_BYTES
        self._stride = tile_rows * RECORD_BYTES
        self._zero_point = 1 << (matrix.bits - 1)

    def put(self, start: Operand, count: int, values: Values) -> None:
        code = self._first.code
        with code.loop(0, count, BLOCK) as offset:
            record = self._first + (offset + start) // BLOCK * self._stride
            vectors = [values(offset + lane) for lane in range(0, BLOCK, code.lanes)]
            largest = reduce(Value.at_least, (v.intrinsic("fabs") for v in vectors))
            scale = (largest.fold(Value.at_least) * (1 / _LARGEST_CODE)).at_least(1e-30)
            inverse = code.constant(1, F32) / scale
            codes = [rounded(v * inverse) for v in vectors]
            for index, part in enumerate(codes):
                record[index * code.lanes] = part.cast("trunc", I8)
            total = reduce(Value.__add__, codes).fold(Value.__add__)
            (record + SCALE_AT).of(F32)[0] = scale
            (record + CORRECTION_AT).of(I32)[0] = total * -self._zero_point


def normalised(code: Code, row: Array, gain: Array, size: int, epsilon: float) -> Values:
    squares = Variable(code.floats(0))
    with code.loop(0, size, code.lanes) as at:
        squares.value = multiply_add(row.vector(at), row.vector(at), squares.value)
    mean = squares.value.fold(Value.__add__) * (1 / size)
    inverse = code.constant(1, F32) / (mean + epsilon).intrinsic("sqrt")
    return lambda at: row.vector(at) * inverse * gain.vector(at)


def gated(gate: Array, up: Array) -> Values:
    """SwiGLU."""
    return lambda at: gate.vector(at) * up.vector(at) / (exp2(gate.vector(at) * -LOG2_E) + 1)
