"""A matmul's inputs, quantised to 8 bits in blocks.

Rows go in tiles, and a tile block by block, so that a matmul reads them from start to end. A row's
block is its codes, its scale, and a sum for each part. That is an integer which takes the weights'
zero point off their products or, for weights with offsets, the float that those multiply.
"""

import math
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.math import reciprocal, rounded
from engines.native.compiler.values import F32, I8, I32, Array, Operand, Value, Vectors
from engines.native.formats.format import BLOCK, Arithmetic
from engines.native.targets.target import LARGEST_INPUT

SCALE_AT, SUMS_AT = BLOCK, BLOCK + 4


def record_bytes(arithmetic: Arithmetic) -> int:
    return SUMS_AT + 4 * arithmetic.parts


def written_rows(
    memory: NDArray[np.uint8], blocks: int, weights: Arithmetic, tile_rows: int
) -> NDArray[np.uint8]:
    """What memory that was zeroed now holds, as [rows, blocks, a record's bytes]."""
    tile = (blocks, tile_rows, record_bytes(weights))
    tiles = memory[: len(memory) - len(memory) % math.prod(tile)].reshape(-1, *tile)
    rows: NDArray[np.uint8] = tiles.swapaxes(1, 2)[tiles[:, 0, :, SCALE_AT:SUMS_AT].any(axis=-1)]
    return rows


def dequantized(rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    values = rows[..., :SCALE_AT].view(np.int8).astype(np.float32)
    values *= rows[..., SCALE_AT:SUMS_AT].view(np.float32)
    return values.reshape(len(rows), -1)


class QuantizedRow:
    def __init__(self, activations: Array, row: Value, blocks: int, weights: Arithmetic) -> None:
        tile_rows, self._size = activations.code.target.tile_rows, record_bytes(weights)
        tile = row // tile_rows * (blocks * tile_rows)
        self._first = activations + (tile + row % tile_rows) * self._size
        self._stride = tile_rows * self._size
        self._blocks, self._weights = blocks, weights

    def copy_to(self, other: "QuantizedRow") -> None:
        with self._first.code.loop(0, self._blocks * self._stride, self._stride) as at:
            other._first[at] = self._first.vector(at, self._size)

    def write(self, start: Operand, count: int, values: Vectors) -> None:
        code, weights = self._first.code, self._weights
        products = code.target.products(weights.codes)
        with code.loop(0, count, BLOCK) as offset:
            record = self._first + (offset + start) // BLOCK * self._stride
            vectors = [values(offset + lane) for lane in range(0, BLOCK, code.lanes)]
            scale = (products.largest_input(vectors) * (1 / LARGEST_INPUT)).maximum(1e-30)
            inverse = reciprocal(scale)
            codes = [rounded(v, inverse) for v in vectors]
            for index, vector in enumerate(codes):
                record[index * code.lanes] = vector.cast("trunc", I8)
            (record + SCALE_AT).of(F32)[0] = scale
            in_part = len(codes) // weights.parts
            for part in range(weights.parts):
                own = codes[part * in_part :][:in_part]
                (record + SUMS_AT).of(I32)[part] = (
                    reduce(Value.__add__, own).sum().cast("sitofp", F32) * scale
                    if weights.has_offsets
                    else products.start(own)
                )
