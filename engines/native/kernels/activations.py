"""A matmul's inputs, quantised to 8 bits in blocks.

Rows go in tiles, and a tile block by block, so that a matmul reads them from start to end. A
row's block is its codes, its scale, and what takes the weights' zero point off their sum.
"""

from functools import reduce

from engines.native.compiler.math import reciprocal, rounded
from engines.native.compiler.values import F32, I8, I32, Array, Operand, Value, Vectors
from engines.native.formats.format import BLOCK

SCALE_AT, CORRECTION_AT, RECORD_BYTES = BLOCK, BLOCK + 4, BLOCK + 8
_LARGEST_CODE = 127


class QuantizedRow:
    def __init__(self, activations: Array, row: Value, blocks: int, zero_point: int) -> None:
        tile_rows = activations.code.target.tile_rows
        tile = row // tile_rows * (blocks * tile_rows)
        self._first = activations + (tile + row % tile_rows) * RECORD_BYTES
        self._stride = tile_rows * RECORD_BYTES
        self._blocks, self._zero_point = blocks, zero_point

    def copy_to(self, other: "QuantizedRow") -> None:
        with self._first.code.loop(0, self._blocks * self._stride, self._stride) as at:
            other._first[at] = self._first.vector(at, RECORD_BYTES)

    def write(self, start: Operand, count: int, values: Vectors) -> None:
        code = self._first.code
        with code.loop(0, count, BLOCK) as offset:
            record = self._first + (offset + start) // BLOCK * self._stride
            vectors = [values(offset + lane) for lane in range(0, BLOCK, code.lanes)]
            largest = reduce(Value.maximum, (v.intrinsic("fabs") for v in vectors))
            scale = (largest.reduce(Value.maximum) * (1 / _LARGEST_CODE)).maximum(1e-30)
            inverse = reciprocal(scale)
            codes = [rounded(v * inverse) for v in vectors]
            for index, part in enumerate(codes):
                record[index * code.lanes] = part.cast("trunc", I8)
            (record + SCALE_AT).of(F32)[0] = scale
            total = reduce(Value.__add__, codes).sum()
            (record + CORRECTION_AT).of(I32)[0] = total * -self._zero_point
