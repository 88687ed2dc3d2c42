"""Keys and values as bytes, with a scale for each position, and multiplied as bytes.

Queries, keys and values first go through a Hadamard rotation. That keeps their products, and
spreads a few huge dimensions over all the others, which would else be rounded away.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

from engines.native.attention.format import BLOCK_ROWS, CHUNK_TOKENS, Chunk, PageFormat
from engines.native.attention.reductions import folded, reduce_rows
from engines.native.compiler.math import (
    hadamard,
    largest_half_norm,
    largest_magnitude,
    plus_lane,
    reciprocal,
    rounded,
)
from engines.native.compiler.values import F32, I8, I32, Array, Rows, Value, Variable
from engines.native.formats.format import BLOCK, GROUP, padded
from engines.native.kernels.byte_matmul import (
    KEYS,
    SCALES_BYTES,
    VALUE_RUN,
    KeyProduct,
    LeftRow,
    ValueProduct,
    value_word,
)
from engines.native.targets.target import LARGEST_INPUT, ROUNDING_NORM
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

_LEAST_SCALE, _LARGEST_SCALE = 1e-15, 1e30
_LARGEST_ROTATION = 128


class BytePages(PageFormat):
    """Keys lie as [dimension / 4, position, 4], and values in panels of some dimensions.

    A panel is [position / 4, dimension, 4], so only one thread may write to those four at a time.
    """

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
        code, words = value.code, (values + SCALES_BYTES).of(I32)
        shift = (place % GROUP * 8).cast("trunc", I32)
        byte = code.constant(0xFF, I32) << shift
        others = code.constant(-1, I32) - byte
        with self._rounded(value, largest_magnitude) as (start, codes, scale):
            for index, own in enumerate(codes):
                at = value_word(self.dim, place // GROUP, start + index * code.lanes)
                words[at] = words.vector(at) & others | (own << shift) & byte
        # Never NaN, since a weight of 0 must hide it. Its key keeps the NaN.
        values.of(F32)[place] = code.constant(_LARGEST_SCALE, F32).minimum(scale)

    def score(self, rows: Value, queries: Array, keys: Chunk, out: Rows) -> None:
        rows.code.call(
            KeyProduct(self.dim, out.stride),
            rows=rows, out=out.first, left=queries, **keys._asdict(),
        )  # fmt: skip

    def scaled(self, weights: Value, values: Array, place: Value) -> Value:
        return weights * values.of(F32).vector(place, weights.lanes)

    def sum_values(self, rows: Value, weights: Rows, values: Chunk, out: Rows) -> None:
        """A row's weights get one scale."""
        code, size, width = rows.code, LeftRow.size(CHUNK_TOKENS), 4 * rows.code.lanes
        start, end = values.first_page * PAGE_TOKENS, values.end_page * PAGE_TOKENS
        left = Rows(code.stack(I8, BLOCK_ROWS * padded(size, LINE)), padded(size, LINE))
        vectors = Rows(code.stack(F32, BLOCK_ROWS * code.lanes), code.lanes)
        with code.loop(0, rows) as row:
            vectors[row][0] = _scales_of_weights(weights[row], start, end)
        scales, inverses = reduce_rows(vectors, rows, Value.maximum), code.stack(F32, BLOCK_ROWS)
        with code.loop(0, rows, 4) as row:
            inverses[row] = reciprocal(scales.vector(row, 4))
        with code.loop(0, rows) as row:
            LeftRow(left[row], CHUNK_TOKENS).scale[0], inverse = scales[row], inverses[row]
            with code.loop(start, end, width) as at:
                left[row][at] = rounded(weights[row].vector(at, width), inverse).cast("trunc", I8)
        code.call(
            ValueProduct(self.dim, out.stride, CHUNK_TOKENS, left.stride),
            rows=rows, out=out.first, left=left.first, **values._asdict(),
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


def _scales_of_weights(weights: Array, start: Value, end: Value) -> Value:
    """By lane. Where a run's products are summed in a word, their weights' sum has to fit it."""
    code, target, width = weights.code, weights.code.target, PAGE_TOKENS // VALUE_RUN
    largest, allowed = Variable(code.constant(0, F32).broadcast(width)), target.largest_code
    with code.loop(start, end, PAGE_TOKENS) as page:
        run = [weights.vector(page + at, width) for at in range(0, PAGE_TOKENS, width)]
        if target.largest_word:
            # Each may round up.
            allowed = min(allowed, target.largest_word // LARGEST_INPUT - VALUE_RUN)
            run = [plus_lane(reduce(Value.__add__, run), 1)]
        largest.value = reduce(Value.maximum, run).maximum(largest.value)
    scales = folded(largest.value, code.lanes, Value.maximum) * (1 / allowed)
    return scales.maximum(_LEAST_SCALE**2)


def _blocks(vectors: list[Value]) -> list[list[Value]]:
    count = BLOCK // vectors[0].lanes
    return [vectors[at : at + count] for at in range(0, len(vectors), count)]


def _write_bytes(out: Array, codes: list[Value]) -> None:
    for index, own in enumerate(codes):
        out[index * own.lanes] = own.cast("trunc", I8)
