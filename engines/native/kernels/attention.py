"""Attention over pages in fp16, for consecutive tokens and the query heads of one KV head.

A KV head's page is its keys as [dimension, position], and then its values the other way round.
Positions go in chunks. Each chunk gives a partial softmax, and those are merged from first to
last. The sums so have one order, whether one thread takes all chunks or many share them.
"""

from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import LOG2_E, exp2, fma, reciprocal, softcap
from engines.native.compiler.values import (
    F16,
    F32,
    I32,
    I64,
    Array,
    Rows,
    Value,
    Variable,
    Vectors,
    vector,
)
from engines.native.kernels.half_matmul import HalfMatmul
from engines.types import PAGE_TOKENS

CHUNK_TOKENS = 2 * PAGE_TOKENS
_MASKED = -1e30


@dataclass(frozen=True)
class PartialSoftmax:
    """Of one query: the weighted values, the top score, and the sum of the weights."""

    head_dim: int

    @property
    def size(self) -> int:
        return self.head_dim + 16  # A whole cache line.

    def start(self, partial: Array, top: Value, total: Value) -> None:
        code = partial.code
        for at in range(0, self.head_dim, code.lanes):
            partial[at] = code.floats(0)
        partial[self.head_dim], partial[self.head_dim + 1] = top, total

    def merge(self, partial: Array, later: Array) -> None:
        tops = partial[self.head_dim], later[self.head_dim]
        partial[self.head_dim] = top = tops[0].maximum(tops[1])
        kept, added = (exp2(own - top) for own in tops)
        for at in range(0, self.head_dim, partial.code.lanes):
            partial[at] = fma(later.vector(at), added, partial.vector(at) * kept)
        total_at = self.head_dim + 1
        partial[total_at] = fma(later[total_at], added, partial[total_at] * kept)

    def result(self, partial: Array, sink: Value | None) -> Vectors:
        """A sink is one more score, with no value."""
        top, total = partial[self.head_dim], partial[self.head_dim + 1]
        inverse = reciprocal(total if sink is None else total + exp2(sink - top))
        return lambda at: partial.vector(at) * inverse


@dataclass(frozen=True)
class Attend(Kernel):
    """A row is a query, scaled to give scores to the base 2. A token's `group` rows are together.

    Each chunk's partials go after the last one's. With `merges`, they go into the first one's.
    """

    PARAMETERS = {
        "queries": F32, "rows": None, "position": None, "window": None,
        "pages": I64, "page_offset": None, "first_chunk": None, "end_chunk": None,
        "partials": F32, "merges": None,
    }  # fmt: skip

    head_dim: int
    group: int
    softcap: float | None

    def emit(self, code: Code) -> None:
        rows, first, end = (code.integers[name] for name in ("rows", "first_chunk", "end_chunk"))
        softmax, most = PartialSoftmax(self.head_dim), code.target.tile_rows
        partials = Rows(code.arrays["partials"], softmax.size)
        unmerged = code.stack(F32, most * softmax.size)
        with code.loop(first, end) as chunk, code.loop(0, rows, most) as row:
            count = (rows - row).minimum(most)
            merges = (code.integers["merges"] > 0) & (chunk > first)
            own = partials[(chunk - first) * rows + row]
            out = Rows(merges.select(unmerged.address, own.address).pointer(F32), softmax.size)
            self._tile(chunk * CHUNK_TOKENS, row, count, out)
            with code.when(merges), code.loop(0, count) as index:
                softmax.merge(partials[row + index], out[index])

    def _tile(self, chunk_start: Value, row: Value, count: Value, out: Rows) -> None:
        code, dim = row.code, self.head_dim
        scores = Rows(code.stack(F32, code.target.tile_rows * CHUNK_TOKENS), CHUNK_TOKENS)

        def position_of(row: Value) -> Value:
            return code.integers["position"] + row // self.group

        def keys(position: Value) -> Array:
            page = code.arrays["pages"][position // PAGE_TOKENS]
            return (page + code.integers["page_offset"]).pointer(F16)

        def values(position: Value) -> Array:
            return keys(position) + PAGE_TOKENS * dim

        # Earlier pages may be gone, and what lies past the last row's own position may be NaN.
        oldest = (position_of(row) + 1 - code.integers["window"]).maximum(chunk_start)
        start = oldest // PAGE_TOKENS * PAGE_TOKENS
        end = (position_of(row + count - 1) + 1).minimum(chunk_start + CHUNK_TOKENS)
        last_wanted = position_of(code.integers["rows"] - 1).minimum(
            code.integers["end_chunk"] * CHUNK_TOKENS - 1
        )
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(
                keys(following).address, values(start).address
            )
            code.call(
                HalfMatmul(PAGE_TOKENS, dim, scores.stride, adds=False),
                rows=count, depth=dim, out=scores.first + (page - chunk_start),
                left=code.arrays["queries"] + row * dim, right=keys(page), upcoming=upcoming,
            )  # fmt: skip
        with code.loop(0, count) as index:
            own = position_of(row + index) - chunk_start
            top, total = self._softmax(scores[index], start - chunk_start, end - chunk_start, own)
            PartialSoftmax(dim).start(out[index], top, total)
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(
                values(following).address, keys(following).address
            )
            code.call(
                HalfMatmul(dim, scores.stride, out.stride, adds=True),
                rows=count, depth=(end - page).minimum(PAGE_TOKENS), out=out.first,
                left=scores.first + (page - chunk_start), right=values(page), upcoming=upcoming,
            )  # fmt: skip

    def _softmax(self, scores: Array, start: Value, end: Value, own: Value) -> tuple[Value, Value]:
        """Turns scores into weights, for a query at the place `own`. Returns their top and sum."""
        code = scores.code
        lanes = Value(code, vector(I32, code.lanes)(list(range(code.lanes))))
        window = code.integers["window"].cast("trunc", I32)
        tops, totals = Variable(code.floats(_MASKED)), Variable(code.floats(0))
        with code.loop(start, end, code.lanes) as at:
            ages, score = (own - at).cast("trunc", I32) - lanes, scores.vector(at)
            if self.softcap:
                score = softcap(score, self.softcap * LOG2_E)
            scores[at] = masked = ((ages >= 0) & (ages < window)).select(score, _MASKED)
            tops.value = tops.value.maximum(masked)
        top = tops.value.reduce(Value.maximum)
        with code.loop(start, end, code.lanes) as at:
            score = scores.vector(at)
            scores[at] = weights = (score <= _MASKED).select(code.floats(0), exp2(score - top))
            totals.value += weights
        return top, totals.value.sum()
