"""Keys and values as bytes, with a scale for each position, and multiplied as bytes.

Queries, keys and values first go through a Hadamard rotation. That keeps their products, and
spreads a few huge dimensions over all the others, which would else be rounded away.
"""

import math
from collections.abc import Callable
from functools import reduce

from engines.native.attention.format import PageFormat
from engines.native.compiler.math import hadamard, largest_magnitude, reciprocal, rounded
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value
from engines.native.formats.format import GROUP
from engines.native.kernels.byte_matmul import SCALES_BYTES, ZERO_POINT, ByteMatmul, LeftRow
from engines.native.targets.target import LARGEST_INPUT, Weights
from engines.types import PAGE_TOKENS

_LEAST_SCALE, _LARGEST_SCALE = 1e-15, 1e30
_LARGEST_ROTATION = 128


class BytePages(PageFormat):
    """Keys are unsigned, as [dimension / 4, position, 4]; values [position / 4, dimension, 4]."""

    @property
    def part_bytes(self) -> int:
        return SCALES_BYTES + PAGE_TOKENS * self.dim

    @property
    def query_floats(self) -> int:
        return LeftRow.size(self.dim) // 4

    def write_query(self, out: Array, query: Array) -> None:
        products = query.code.target.products(Weights(255, ZERO_POINT))
        codes, scale = self._rounded(query, products.largest_input)
        LeftRow(out.of(I8)).write(codes, scale * (1 / self._rotation), products.start(codes))

    def write_key(self, keys: Array, place: Value, key: Array) -> None:
        codes, keys.of(F32)[place] = self._rounded(key)
        groups = _as_bytes([own + ZERO_POINT for own in codes]).of(I32)
        with key.code.loop(0, self.dim // GROUP) as group:
            (keys + SCALES_BYTES).of(I32)[group * PAGE_TOKENS + place] = groups[group]

    def write_value(self, values: Array, place: Value, value: Array) -> None:
        codes, scale = self._rounded(value)
        # Never NaN, since a weight of 0 must hide it. Its key keeps the NaN.
        values.of(F32)[place] = value.code.constant(_LARGEST_SCALE, F32).minimum(scale)
        own, first = _as_bytes(codes), place // GROUP * (GROUP * self.dim) + place % GROUP
        with value.code.loop(0, self.dim) as at:
            values[first + at * GROUP + SCALES_BYTES] = own[at]

    def score(self, rows: Value, queries: Array, keys: Array, out: Rows, upcoming: Array) -> None:
        rows.code.call(
            ByteMatmul(PAGE_TOKENS, LeftRow.size(self.dim), out.stride, is_of_keys=True),
            rows=rows, groups=self.dim // GROUP, out=out.first, left=queries, right=keys,
            upcoming=upcoming,
        )  # fmt: skip

    def add_values(
        self, rows: Value, weights: Rows, values: Array, places: Value, out: Rows, upcoming: Array
    ) -> None:
        code, size = rows.code, LeftRow.size(PAGE_TOKENS)
        left = Rows(code.stack(I8, code.target.tile_rows * size), size)
        largest_code = min(255, code.target.largest_pair // (2 * LARGEST_INPUT))
        columns = range(0, PAGE_TOKENS, code.lanes)
        with code.loop(0, rows) as row:
            scaled = [weights[row].vector(at) * values.of(F32).vector(at) for at in columns]
            largest = reduce(Value.maximum, scaled).reduce(Value.maximum)
            scale = (largest * (1 / largest_code)).maximum(_LEAST_SCALE**2)
            inverse = reciprocal(scale)
            LeftRow(left[row]).write([rounded(own * inverse) for own in scaled], scale, 0)
        code.call(
            ByteMatmul(self.dim, size, out.stride, is_of_keys=False),
            rows=rows, groups=places.ceil_div(GROUP), out=out.first, left=left.first,
            right=values, upcoming=upcoming,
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

    def _rounded(
        self, floats: Array, largest: Callable[[list[Value]], Value] = largest_magnitude
    ) -> tuple[list[Value], Value]:
        rotated = self._rotated(floats)
        scale = (largest(rotated) * (1 / LARGEST_INPUT)).maximum(_LEAST_SCALE)
        inverse = reciprocal(scale)
        return [rounded(own * inverse) for own in rotated], scale


def _as_bytes(codes: list[Value]) -> Array:
    code = codes[0].code
    room = code.stack(I8, len(codes) * code.lanes)
    for index, own in enumerate(codes):
        room[index * code.lanes] = own.cast("trunc", I8)
    return room
