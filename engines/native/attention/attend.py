"""Attention over pages, for consecutive tokens and the query heads of one KV head.

Positions go in chunks. Each chunk gives a partial softmax, and those are merged from first to
last. The sums so have one order, whether one thread takes all chunks or many share them.
"""

from dataclasses import dataclass
from functools import reduce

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

    page_format: PageFormat
    group: int
    softcap: float | None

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

        # Earlier pages may be gone, and what lies past the last row's own position may be NaN.
        oldest = (position_of(row) + 1 - code.integers["window"]).maximum(chunk_start)
        start = oldest // PAGE_TOKENS * PAGE_TOKENS
        end = (position_of(row + count - 1) + 1).minimum(chunk_start + CHUNK_TOKENS)
        last_wanted = position_of(code.integers["rows"] - 1)
        queries = code.arrays["queries"] + row * page_format.query_floats
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(keys(following), values(start)).pointer(I8)
            page_format.score(count, queries, keys(page).pointer(I8), scores_of(page), upcoming)
        places = start - chunk_start, (end - chunk_start).ceil_div(PAGE_TOKENS) * PAGE_TOKENS
        with code.loop(0, count) as index:
            own = position_of(row + index) - chunk_start
            self._softmax(scores[index], *places, own, out[index])
        with code.loop(start, end, PAGE_TOKENS) as page:
            following = (page + PAGE_TOKENS).minimum(last_wanted)
            upcoming = (page + PAGE_TOKENS < end).select(values(following), keys(following))
            filled, own_values = (end - page).minimum(PAGE_TOKENS), values(page).pointer(I8)
            page_format.add_values(
                count, scores_of(page), own_values, filled, out, upcoming.pointer(I8)
            )

    def _softmax(self, scores: Array, start: Value, end: Value, own: Value, out: Array) -> None:
        """Turns whole pages of scores into weights, for a query at the place `own`."""
        code, window = scores.code, scores.code.integers["window"]
        if self.softcap:
            with code.loop(start, end, code.lanes) as at:
                scores[at] = softcap(scores.vector(at), self.softcap * LOG2_E)
        hides_some = (own + 1 < end) | (own - start >= window)
        self._hide(hides_some, scores, start, end, own, _MASKED)
        tops, totals = Variable(code.floats(_MASKED)), Variable(code.floats(0))
        in_page = range(0, PAGE_TOKENS, code.lanes)
        with code.loop(start, end, PAGE_TOKENS) as page:
            own_scores = ((scores + page).vector(at) for at in in_page)
            tops.value = tops.value.maximum(reduce(Value.maximum, own_scores))
        top = tops.value.reduce(Value.maximum)
        with code.loop(start, end, PAGE_TOKENS) as page:
            for at in in_page:
                (scores + page)[at] = rough_exp2((scores + page).vector(at) - top)
        self._hide(hides_some, scores, start, end, own, 0)
        with code.loop(start, end, PAGE_TOKENS) as page:
            totals.value += reduce(Value.__add__, ((scores + page).vector(at) for at in in_page))
        PartialSoftmax(self.page_format.dim).start(out, top, totals.value.sum())

    def _hide(
        self, is_needed: Value, scores: Array, start: Value, end: Value, own: Value, filler: float
    ) -> None:
        """What the query cannot see."""
        code = scores.code
        lanes = Value(code, vector(I32, code.lanes)(list(range(code.lanes))))
        window = code.integers["window"].cast("trunc", I32)
        with code.when(is_needed), code.loop(start, end, code.lanes) as at:
            ages = (own - at).cast("trunc", I32) - lanes
            scores[at] = ((ages >= 0) & (ages < window)).select(scores.vector(at), filler)
