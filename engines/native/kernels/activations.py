"""A matmul's inputs, quantised to 8 bits in blocks.

Rows go in tiles, and a tile block by block, so that a matmul reads them from start to end. A row's
block is its codes, its scale, and a sum for each part. That is an integer which takes the weights'
zero point off their products or, for weights with offsets, the float that those multiply.
Rows that the target multiplies together take turns, with eight codes or one other field at a time.
"""

import math
from functools import reduce
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.math import hadamard, reciprocal, rounded
from engines.native.compiler.values import F32, I8, I32, Array, Operand, Value, Vectors
from engines.native.formats.format import BLOCK, GROUP, GROUPS, Arithmetic, Count
from engines.native.targets.target import LARGEST_INPUT, Target

SCALE_AT, SUMS_AT = BLOCK, BLOCK + 4


def record_bytes(arithmetic: Arithmetic) -> int:
    return SUMS_AT + 4 * arithmetic.parts


def written_rows(
    memory: NDArray[np.uint8], blocks: int, weights: Arithmetic, target: Target
) -> NDArray[np.uint8]:
    """What memory that was zeroed now holds, as [rows, blocks, a record's bytes]."""
    tile, together = (blocks, target.tile_rows, record_bytes(weights)), target.rows_together
    memory = memory[: len(memory) - len(memory) % math.prod(tile)]
    if together > 1:
        words = [_word(row, n, together) for row in range(together) for n in range(tile[2] // 4)]
        memory = memory.view(np.uint32).reshape(-1, len(words)).take(words, axis=1).view(np.uint8)
    tiles = memory.reshape(-1, *tile)
    rows: NDArray[np.uint8] = tiles.swapaxes(1, 2)[tiles[:, 0, :, SCALE_AT:SUMS_AT].any(axis=-1)]
    return rows


def dequantized(rows: NDArray[np.uint8]) -> NDArray[np.float32]:
    values = rows[..., :SCALE_AT].view(np.int8).astype(np.float32)
    values *= rows[..., SCALE_AT:SUMS_AT].view(np.float32)
    return values.reshape(len(rows), -1)


def _word(member: Count, word: int, together: int) -> Count:
    """Where a record has those four bytes, among those of the rows that are together."""
    run = together if word < GROUPS else 1
    return member * run + (word // run * run * together + word % run)


class InputBlock(Generic[Count]):
    """A row's block, in the block of its tile."""

    def __init__(self, tile: Array, row: Count, weights: Arithmetic) -> None:
        self._together = together = tile.code.target.rows_together
        self._words = (tile + row // together * (together * record_bytes(weights))).of(I32)
        self._member: Count = row % together
        self.scale = self.word(GROUPS).of(F32)

    def word(self, index: int) -> Array:
        """Each group of codes is one."""
        return self._words + _word(self._member, index, self._together)

    def sum(self, part: int) -> Array:
        return self.word(GROUPS + 1 + part)

    def inputs(self: "InputBlock[int]", group: int) -> Value:
        index = _word(self._member, group, self._together)
        return self._words.code.target.broadcast(self._words, index)


class QuantizedRow:
    def __init__(
        self,
        activations: Array,
        row: Value,
        blocks: int,
        weights: Arithmetic,
        *,
        is_mixed: bool = False,
        factors: Array | None = None,
        remainder: "QuantizedRow | None" = None,
    ) -> None:
        """Values are multiplied by any `factors`. What rounding loses goes to any `remainder`."""
        self._factors, self._remainder = factors, remainder
        tile_rows = activations.code.target.tile_rows
        self._stride = tile_rows * record_bytes(weights)
        self._tile, self._row = (
            activations + row // tile_rows * (blocks * self._stride),
            row % tile_rows,
        )
        self._blocks, self._weights, self._is_mixed = blocks, weights, is_mixed

    def copy_to(self, other: "QuantizedRow") -> None:
        code, words = self._tile.code, record_bytes(self._weights) // 4
        run = words if code.target.rows_together == 1 else 1
        with code.loop(0, self._blocks) as block:
            source, target = self._record(block), other._record(block)
            for index in range(0, words, run):
                target.word(index)[0] = source.word(index).vector(0, run)
        if self._remainder and other._remainder:
            self._remainder.copy_to(other._remainder)

    def write(self, start: Operand, count: int, values: Vectors) -> None:
        code = self._tile.code
        with code.loop(0, count, BLOCK) as offset:
            lanes, block = range(0, BLOCK, code.lanes), (offset + start) // BLOCK
            vectors = [values(offset + lane) for lane in lanes]
            if self._factors is not None:
                factors = (self._factors.vector(offset + start + lane) for lane in lanes)
                vectors = [v * factor for v, factor in zip(vectors, factors, strict=True)]
            self._write_block(block, hadamard(vectors, BLOCK) if self._is_mixed else vectors)

    def _write_block(self, block: Value, vectors: list[Value]) -> None:
        code, weights, record = self._tile.code, self._weights, self._record(block)
        products = code.target.products(weights.codes)
        scale = (products.largest_input(vectors) * (1 / LARGEST_INPUT)).maximum(1e-30)
        inverse = reciprocal(scale)
        codes = [rounded(v, inverse) for v in vectors]
        for index, vector in enumerate(codes):
            record.word(index * code.lanes // GROUP)[0] = vector.cast("trunc", I8)
        record.scale[0] = scale
        in_part = len(codes) // weights.parts
        for part in range(weights.parts):
            own = codes[part * in_part :][:in_part]
            record.sum(part)[0] = (
                reduce(Value.__add__, own).sum().cast("sitofp", F32) * scale
                if weights.has_offsets
                else products.start(own)
            )
        if self._remainder:
            kept = (own.cast("sitofp", F32) * scale for own in codes)
            self._remainder._write_block(block, [v - k for v, k in zip(vectors, kept, strict=True)])

    def _record(self, block: Value) -> InputBlock[Value]:
        return InputBlock(self._tile + block * self._stride, self._row, self._weights)
