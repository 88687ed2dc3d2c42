"""Keys and values as bytes, with a scale for each position, and multiplied as bytes.

Queries, keys and values first go through a Hadamard rotation. That keeps their products, and
spreads a few huge dimensions over all the others, which would else be rounded away.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value, Variable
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

        def largest(run: list[Value]) -> Value:
            return reduce(Value.maximum, map(products.largest_input, _blocks(run)))

        with self._rounded(query, largest) as (start, codes, scale):
            _write_bytes(row.codes + start, codes)
            for index, block in enumerate(_blocks(codes)):
                row.starts[start // BLOCK + index] = products.start(block)
        row.scale[0] = scale * (1 / self._rotation)

    def write_key(self, keys: Array, place: Value, key: Array) -> None:
        products, own = key.code.target.products(KEYS), key.code.stack(I8, self.dim)
        with self._rounded(key, _largest_of_key) as (start, codes, scale):
            _write_bytes(own + start, [products.operand(c + KEYS.zero_point) for c in codes])
        keys.of(F32)[place] = scale
        with key.code.loop(0, self.dim // GROUP) as group:
            (keys + SCALES_BYTES).of(I32)[group * PAGE_TOKENS + place] = own.of(I32)[group]

    def write_value(self, values: Array, place: Value, value: Array) -> None:
        own = value.code.stack(I8, self.dim)
        with self._rounded(value, largest_magnitude) as (start, codes, scale):
            _write_bytes(own + start, codes)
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
        with weighted.code.loop(0, self.dim, self._rotation) as start:
            for index, own in enumerate(self._rotated(weighted + start)):
                weighted[start + index * own.lanes] = own * (1 / self._rotation)

    @property
    def _rotation(self) -> int:
        """How many dimensions are rotated together. Doing so twice multiplies them by that."""
        return math.gcd(self.dim, _LARGEST_ROTATION)

    def _run(self, floats: Array) -> list[Value]:
        return [floats.vector(at) for at in range(0, self._rotation, floats.code.lanes)]

    def _rotated(self, floats: Array) -> list[Value]:
        """One run. LLVM would take seconds over a whole large head."""
        return hadamard(self._run(floats), self._rotation)

    @contextmanager
    def _rounded(
        self, floats: Array, largest_of: Callable[[list[Value]], Value]
    ) -> Iterator[tuple[Value, list[Value], Value]]:
        """A loop over the rotated runs: where each starts, its codes, and the scale of all."""
        code = floats.code
        rotated, largest = code.stack(F32, self.dim), Variable(code.constant(0, F32))
        with code.loop(0, self.dim, self._rotation) as start:
            for index, own in enumerate(run := self._rotated(floats + start)):
                rotated[start + index * code.lanes] = own
            largest.value = largest_of(run).maximum(largest.value)
        scale = (largest.value * (1 / LARGEST_INPUT)).maximum(_LEAST_SCALE)
        inverse = reciprocal(scale)
        with code.loop(0, self.dim, self._rotation) as start:
            yield start, [rounded(own, inverse) for own in self._run(rotated + start)], scale


def _largest_of_key(run: list[Value]) -> Value:
    norm = reduce(Value.maximum, map(largest_half_norm, _blocks(run)))
    by_norm = norm * (LARGEST_INPUT / (KEYS.largest_norm - ROUNDING_NORM))
    return largest_magnitude(run).maximum(by_norm)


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


def _write_bytes(out: Array, codes: list[Value]) -> None:
    for index, own in enumerate(codes):
        out[index * own.lanes] = own.cast("trunc", I8)
