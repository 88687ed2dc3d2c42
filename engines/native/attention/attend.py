"""Attention over pages, for consecutive tokens and the query heads of one KV head.

Positions go in chunks. Each chunk gives a partial softmax, and those are merged from first to
last. The sums so have one order, whether one thread takes all chunks or many share them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from engines.native.attention.format import PageFormat
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import LOG2_E, exp2, fma, reciprocal, rough_exp2, softcap
from engines.native.compiler.values import (
    F32,
    I8,
    I32,
    I64,
    Array,
    Rows,
    Value,
    Variable,
    Vectors,
    vector,
)
from engines.types import PAGE_TOKENS

CHUNK_TOKENS = 4 * PAGE_TOKENS
_MASKED = -1e30
_VECTORS_IN_FLIGHT = 4


class _Seen(NamedTuple):
    """By their places in a chunk."""

    first: Value
    last: Value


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
    A query also sees up to `ahead` later positions, as far as `last`. With a bias, `distances`
    points at what is added for a key at the query's own position.
    """

    PARAMETERS = {
        "queries": F32, "rows": None, "position": None, "window": None,
        "ahead": None, "last": None, "distances": F32,
        "pages": I64, "page_offset": None, "first_chunk": None, "end_chunk": None,
        "partials": F32, "merges": None,
    }  # fmt: skip

    page_format: PageFormat
    group: int
    softcap: float | None
    has_bias: bool = False

    def emit(self, code: Code) -> None:
        rows, first, end = (code.integers[name] for name in ("rows", "first_chunk", "end_chunk"))
        softmax, most = PartialSoftmax(self.page_format.dim), code.target.tile_rows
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
        code, page_format = row.code, self.page_format
        scores = Rows(code.stack(F32, code.target.tile_rows * CHUNK_TOKENS), CHUNK_TOKENS)

        def position_of(row: Value) -> Value:
            return code.integers["position"] + row // self.group

        def keys(position: Value) -> Value:
            return code.arrays["pages"][position // PAGE_TOKENS] + code.integers["page_offset"]

        def values(position: Value) -> Value:
            return keys(position) + page_format.part_bytes

        def scores_of(page: Value) -> Rows:
            return Rows(scores.first + (page - chunk_start), scores.stride)

        # Earlier pages may be gone, and what lies past the last that a row sees may be NaN.
        oldest = (position_of(row) + 1 - code.integers["window"]).maximum(chunk_start)
        start = oldest // PAGE_TOKENS * PAGE_TOKENS
        end = (_newest(position_of(row + count - 1)) + 1).minimum(chunk_start + CHUNK_TOKENS)
        last_wanted = _newest(position_of(code.integers["rows"] - 1))
        queries = code.arrays["queries"] + row * page_format.query_floats
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(keys(following), values(start))
            page_format.score(
                count, queries, keys(page).pointer(I8), scores_of(page), upcoming.pointer(I8)
            )
        places = start - chunk_start, (end - chunk_start).ceil_div(PAGE_TOKENS) * PAGE_TOKENS
        tops = code.stack(F32, code.target.tile_rows)
        # In two passes, so that no row waits for its own top.
        with code.loop(0, count) as index:
            position = position_of(row + index)
            self._adjust(scores[index], *places, position - chunk_start)
            tops[index] = self._top(scores[index], *places, _seen(position, chunk_start))
        with code.loop(0, count) as index:
            seen = _seen(position_of(row + index), chunk_start)
            total = self._weigh(scores[index], *places, seen, tops[index])
            PartialSoftmax(page_format.dim).start(out[index], tops[index], total)
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(values(following), keys(following))
            filled, page_values = (end - page).minimum(PAGE_TOKENS), values(page).pointer(I8)
            page_format.add_values(
                count, scores_of(page), page_values, filled, out, upcoming.pointer(I8)
            )

    def _adjust(self, scores: Array, start: Value, end: Value, own: Value) -> None:
        """Whole pages of scores, for a query at the place `own`."""
        code = scores.code
        if self.softcap:
            with code.loop(start, end, code.lanes) as at:
                scores[at] = softcap(scores.vector(at), self.softcap * LOG2_E)
        if self.has_bias:
            with code.loop(start, end, code.lanes) as at:
                scores[at] = scores.vector(at) + code.arrays["distances"].vector(at - own)

    def _top(self, scores: Array, start: Value, end: Value, seen: _Seen) -> Value:
        code, width = scores.code, _VECTORS_IN_FLIGHT * scores.code.lanes
        _hide(scores, start, end, seen, _MASKED)
        tops = Variable(code.constant(_MASKED, F32).broadcast(width))
        with code.loop(start, end, width) as at:
            tops.value = tops.value.maximum(scores.vector(at, width))
        return tops.value.reduce(Value.maximum)

    def _weigh(self, scores: Array, start: Value, end: Value, seen: _Seen, top: Value) -> Value:
        """Turns them into weights, and returns their sum."""
        code, width = scores.code, _VECTORS_IN_FLIGHT * scores.code.lanes
        with code.loop(start, end, width) as at:
            scores[at] = rough_exp2(scores.vector(at, width) - top)
        _hide(scores, start, end, seen, 0)
        totals = Variable(code.constant(0, F32).broadcast(width))
        with code.loop(start, end, width) as at:
            totals.value += scores.vector(at, width)
        return totals.value.sum()


def _newest(position: Value) -> Value:
    given = position.code.integers
    return (position + given["ahead"]).minimum(given["last"]).maximum(position)


def _seen(position: Value, chunk_start: Value) -> _Seen:
    oldest = (position + 1 - position.code.integers["window"]).maximum(0)
    return _Seen(oldest - chunk_start, _newest(position) - chunk_start)


def _hide(scores: Array, start: Value, end: Value, seen: _Seen, filler: float) -> None:
    """What the query cannot see."""
    code = scores.code
    lanes = Value(code, vector(I32, code.lanes)(list(range(code.lanes))))
    hides_some = (seen.last + 1 < end) | (seen.first > start)
    with code.when(hides_some), code.loop(start, end, code.lanes) as at:
        first, last = ((bound - at).cast("trunc", I32) for bound in seen)
        scores[at] = ((lanes >= first) & (lanes <= last)).select(scores.vector(at), filler)
