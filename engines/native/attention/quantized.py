"""Keys and values as bytes, with a scale for each position, and multiplied as bytes.

Queries, keys and values first go through a Hadamard rotation. That keeps their products, and
spreads a few huge dimensions over all the others, which would else be rounded away.
"""

import math
from functools import reduce

from engines.native.attention.format import PageFormat
from engines.native.compiler.math import (
    hadamard,
    largest_half_norm,
    largest_magnitude,
    plus_lane,
    reciprocal,
    rounded,
)
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value
from engines.native.formats.format import BLOCK, GROUP
from engines.native.kernels.byte_matmul import (
    KEYS,
    SCALES_BYTES,
    VALUE_RUN,
    KeyProduct,
    LeftRow,
    ValueProduct,
)
from engines.native.targets.target import LARGEST_INPUT, MOST_TILE_ROWS, ROUNDING_NORM
from engines.types import PAGE_TOKENS

_LEAST_SCALE, _LARGEST_SCALE = 1e-15, 1e30
_LARGEST_ROTATION = 128


class BytePages(PageFormat):
    """Keys lie as [dimension / 4, position, 4], and values as [position / 4, dimension, 4]."""

    @property
    def part_bytes(self) -> int:
        return SCALES_BYTES + PAGE_TOKENS * self.dim

    @property
    def query_floats(self) -> int:
        return LeftRow.size(self.dim) // 4

    def write_query(self, out: Array, query: Array) -> None:
        products, row = query.code.target.products(KEYS), LeftRow(out.of(I8), self.dim)
        rotated = self._rotated(query)
        largest = reduce(Value.maximum, map(products.largest_input, _blocks(rotated)))
        codes, scale = _rounded(rotated, largest)
        _write_bytes(row.codes, codes)
        row.scale[0] = scale * (1 / self._rotation)
        for index, block in enumerate(_blocks(codes)):
            row.starts[index] = products.start(block)

    def write_key(self, keys: Array, place: Value, key: Array) -> None:
        rotated, own = self._rotated(key), key.code.stack(I8, self.dim)
        norm = reduce(Value.maximum, map(largest_half_norm, _blocks(rotated)))
        by_norm = norm * (LARGEST_INPUT / (KEYS.largest_norm - ROUNDING_NORM))
        codes, keys.of(F32)[place] = _rounded(rotated, largest_magnitude(rotated).maximum(by_norm))
        products = key.code.target.products(KEYS)
        _write_bytes(own, [products.operand(levels + KEYS.zero_point) for levels in codes])
        with key.code.loop(0, self.dim // GROUP) as group:
            (keys + SCALES_BYTES).of(I32)[group * PAGE_TOKENS + place] = own.of(I32)[group]

    def write_value(self, values: Array, place: Value, value: Array) -> None:
        rotated, own = self._rotated(value), value.code.stack(I8, self.dim)
        codes, scale = _rounded(rotated, largest_magnitude(rotated))
        _write_bytes(own, codes)
        # Never NaN, since a weight of 0 must hide it. Its key keeps the NaN.
        values.of(F32)[place] = value.code.constant(_LARGEST_SCALE, F32).minimum(scale)
        first = values + (place // GROUP * (GROUP * self.dim) + place % GROUP + SCALES_BYTES)
        with value.code.loop(0, self.dim, GROUP) as at:
            for index in range(GROUP):
                first[(at + index) * GROUP] = own[at + index]

    def score(self, rows: Value, queries: Array, keys: Array, out: Rows, upcoming: Array) -> None:
        rows.code.call(
            KeyProduct(self.dim, PAGE_TOKENS, out.stride),
            rows=rows, out=out.first, left=queries, right=keys, upcoming=upcoming,
        )  # fmt: skip

    def add_values(
        self, rows: Value, weights: Rows, values: Array, places: Value, out: Rows, upcoming: Array
    ) -> None:
        """Each row's weights are rounded in two passes, so that no row waits for a division."""
        code, size, width = rows.code, LeftRow.size(PAGE_TOKENS), PAGE_TOKENS // VALUE_RUN
        left = Rows(code.stack(I8, code.target.tile_rows * size), size)
        scales, inverses = (code.stack(F32, MOST_TILE_ROWS) for _ in range(2))
        scales[0] = code.constant(1, F32).broadcast(MOST_TILE_ROWS)
        columns = range(0, PAGE_TOKENS, width)
        with code.loop(0, rows) as row:
            own = [
                weights[row].vector(at, width) * values.of(F32).vector(at, width) for at in columns
            ]
            for at, scaled in zip(columns, own, strict=True):
                weights[row][at] = scaled
            scales[row] = _scale_of_weights(own).maximum(_LEAST_SCALE**2)
        inverses[0] = reciprocal(scales.vector(0, MOST_TILE_ROWS))
        with code.loop(0, rows) as row:
            record, inverse = LeftRow(left[row], PAGE_TOKENS), inverses[row]
            codes = [rounded(weights[row].vector(at, width), inverse) for at in columns]
            _write_bytes(record.codes, codes)
            record.scale[0] = scales[row]
        code.call(
            ValueProduct(PAGE_TOKENS, self.dim, out.stride),
            rows=rows, out=out.first, left=left.first, right=values, upcoming=upcoming,
        )  # fmt: skip

    def restore(self, weighted: Array) -> None:
        for index, own in enumerate(self._rotated(weighted)):
            weighted[index * own.lanes] = own * (1 / self._rotation)

    @property
    def _rotation(self) -> int:
        """How many dimensions are rotated together. Doing so twice multiplies them by that."""
        return math.gcd(self.dim, _LARGEST_ROTATION)

    def _rotated(self, floats: Array) -> list[Value]:
        places = range(0, self.dim, floats.code.lanes)
        return hadamard([floats.vector(at) for at in places], self._rotation)


def _scale_of_weights(run: list[Value]) -> Value:
    """Where a run's products are summed in a word, the sum of their weights has to fit it."""
    target = run[0].code.target
    if target.largest_word:
        # Each may round up.
        allowed = min(target.largest_code, target.largest_word // LARGEST_INPUT - VALUE_RUN)
        return plus_lane(reduce(Value.__add__, run), 1).reduce(Value.maximum) * (1 / allowed)
    return reduce(Value.maximum, run).reduce(Value.maximum) * (1 / target.largest_code)


def _blocks(vectors: list[Value]) -> list[list[Value]]:
    count = BLOCK // vectors[0].lanes
    return [vectors[at : at + count] for at in range(0, len(vectors), count)]


def _rounded(vectors: list[Value], largest: Value) -> tuple[list[Value], Value]:
    scale = (largest * (1 / LARGEST_INPUT)).maximum(_LEAST_SCALE)
    inverse = reciprocal(scale)
    return [rounded(own, inverse) for own in vectors], scale


def _write_bytes(out: Array, codes: list[Value]) -> None:
    for index, own in enumerate(codes):
        out[index * own.lanes] = own.cast("trunc", I8)
