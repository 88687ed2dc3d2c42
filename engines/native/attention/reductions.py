"""Sums and maxima over the lanes of many rows' vectors. One by one, each would wait on itself."""

from collections.abc import Callable
from typing import TypeAlias

from engines.native.attention.format import BLOCK_ROWS
from engines.native.compiler.values import F32, Array, Rows, Value

Combine: TypeAlias = Callable[[Value, Value], Value]

_ROWS_TOGETHER = 8


def folded(vector: Value, lanes: int, combine: Combine) -> Value:
    while (half := vector.lanes // 2) >= lanes:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def reduce_rows(rows: Rows, count: Value, combine: Combine) -> Array:
    """A float for each row of one vector, in an order that is the same for all rows."""
    code, out = count.code, count.code.stack(F32, BLOCK_ROWS)
    together = min(_ROWS_TOGETHER, rows.stride)
    with code.loop(0, count, together) as first:
        vectors = [rows[first + index].vector(0, rows.stride) for index in range(together)]
        half = rows.stride
        while half := half // 2:
            lanes = range(vectors[0].lanes * min(2, len(vectors)))
            low, high = ([n for n in lanes if n & half == bit] for bit in (0, half))
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            vectors = [combine(a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
        out[first] = vectors[0]
    return out
