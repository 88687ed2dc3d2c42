"""Attention from a decoder's tokens to an encoder's states.

A step that brings `STATES` makes their keys and values, and keeps them in the pages of its first
span. Later steps only read those.
"""

from array import array
from dataclasses import dataclass

from engines.cache.pages import pages_for
from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.attention.attend import Attend, PartialSoftmax
from engines.native.attention.format import BLOCK_ROWS, CHUNK_PAGES, Chunk
from engines.native.attention.halves import HalfPages
from engines.native.attention.quantized import BytePages
from engines.native.attention.tasks import UNBOUNDED
from engines.native.compiler.math import LOG2_E
from engines.native.compiler.values import F32, I64, Array, Rows, Value
from engines.native.formats.format import BLOCK
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.qkv import WriteHead
from engines.native.resources import (
    SKEW,
    Extent,
    Filled,
    Given,
    Pages,
    Projections,
    Resources,
    Step,
    Table,
)
from engines.native.stage import Frame
from engines.native.targets.schedule import MOST_TILE_ROWS
from engines.native.tensors import CacheFactors
from engines.types import PAGE_TOKENS

STATES = Given("encoder states")
SCORED_HEADS = Given("scored heads")
"""As [layers, heads]: -1, or which of the `SCORES` are that head's."""
SCORES = Given("scores")
"""Before the softmax and to the base 2, as [scored heads * tokens, whole pages]."""
_RUN_FIELDS = 3


@dataclass(frozen=True)
class _Runs(Table):
    """Of tokens that share their states: each one's first row, its rows, and its page table."""

    FIELDS = {"count": None, "runs": I64, "pages": I64, "new_states": None}

    positions: int

    def fill(self, step: Step) -> Filled:
        runs, pages, row = array("q"), array("q"), 0
        for span in step.batch:
            end = row + len(span.tokens)
            for first in range(row, end, BLOCK_ROWS):
                runs.extend((first, min(BLOCK_ROWS, end - first), len(pages)))
            pages += step.cache.addresses(span.slot, self.positions)
            row = end
        new = self.positions * (STATES.name in step.rows)
        return {"count": len(runs) // _RUN_FIELDS, "runs": runs, "pages": pages, "new_states": new}


class CrossAttention:
    def __init__(self, attention: description.CrossAttention, resources: Resources) -> None:
        self._heads, self._positions = heads, positions = attention.heads, attention.positions
        if heads.dim % BLOCK:
            raise UnsupportedModelError.feature(f"head_dim {heads.dim} (no multiple of {BLOCK})")
        self._size = size = heads.count * heads.dim
        width, states = resources.width, Extent(fixed=positions + MOST_TILE_ROWS)
        self._query = Linear(attention.query, resources, width, (size,))
        self._kv = Linear(attention.kv, resources, width, (size, size), rows=states)
        self._queries = resources.scratch(size)
        self._keys = resources.scratch(2 * size + SKEW, states)
        self._factors = resources.tensor(CacheFactors(size))
        resources.projections = Projections(
            self._queries,
            {"q": 0, "k": 0, "v": size},
            heads,
            (),
            self._factors,
            len(resources.inputs),
            (self._keys, positions),
        )
        self._format = (BytePages if resources.precision.cache == "q8" else HalfPages)(heads.dim)
        self._attend = resources.kernel(Attend(self._format, 1, None))
        self._head_bytes = 2 * self._format.part_bytes
        resources.pages = Pages(heads.count * self._head_bytes, positions)
        self._output = Linear(attention.output, resources, size, (width,), written_in=heads.dim)
        self._runs = resources.table(_Runs(positions))
        for table in (STATES, SCORED_HEADS, SCORES):
            resources.table(table)

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        table, heads = frame.table(self._runs), self._heads.count
        self._query.emit(frame, frame.tokens, inputs, Output(frame.scratch(self._queries)))
        new, keys = table.integers["new_states"], Output(frame.scratch(self._keys))
        self._kv.emit(frame, new, lambda row: frame.given(STATES, row).vector, keys)
        with frame.phase(new.ceil_div(PAGE_TOKENS) * heads) as task:
            self._write_page(frame, task // heads, task % heads)
        with frame.phase(table.integers["count"] * heads) as task:
            run = table.arrays["runs"] + task // heads * _RUN_FIELDS
            self._attend_run(frame, run[0], run[1], table.arrays["pages"] + run[2], task % heads)
        self._output.multiply(frame, frame.tokens, out)

    def _write_page(self, frame: Frame, page: Value, head: Value) -> None:
        code, dim, first = frame.code, self._heads.dim, page * PAGE_TOKENS
        keys = frame.table(self._runs).arrays["pages"][page] + self._page_offset(frame, head)
        with code.loop(first, (first + PAGE_TOKENS).minimum(self._positions)) as position:
            own, place = frame.scratch(self._keys)[position] + head * dim, position - first
            code.call(
                WriteHead(self._format, "keys", dim), out=keys, place=place, floats=own,
                factors=self._factors_of(frame, "keys", head),
            )  # fmt: skip
            code.call(
                WriteHead(self._format, "values", dim), out=keys + self._format.part_bytes,
                place=place, floats=own + self._size,
                factors=self._factors_of(frame, "values", head),
            )  # fmt: skip

    def _attend_run(
        self, frame: Frame, first: Value, rows: Value, pages: Array, head: Value
    ) -> None:
        code, dim, softmax = frame.code, self._heads.dim, PartialSoftmax(self._heads.dim)
        queries, partials = (
            Rows(code.stack(F32, BLOCK_ROWS * size), size)
            for size in (self._format.query_floats, softmax.size)
        )
        floats = code.stack(F32, dim)
        with code.loop(0, rows) as row:
            query = frame.scratch(self._queries)[first + row] + head * dim
            with code.loop(0, dim, code.lanes) as at:
                floats[at] = query.vector(at) * (LOG2_E * dim**-0.5)
            code.call(
                WriteHead(self._format, "queries", dim), out=queries[row], place=0, floats=floats,
                factors=self._factors_of(frame, "queries", head),
            )  # fmt: skip
        code.call(
            self._attend, queries=queries.first, rows=rows,
            position=0, window=UNBOUNDED, ahead=UNBOUNDED, last=self._positions - 1,
            distances=0, marks=0, marks_stride=0,
            pages=pages, page_offset=self._page_offset(frame, head),
            next_offset=(head + 1 < self._heads.count).select(code.value(self._head_bytes), 0),
            first_chunk=0, end_chunk=-(-pages_for(self._positions) // CHUNK_PAGES),
            partials=partials.first, stride=0,
        )  # fmt: skip
        with code.loop(0, rows) as row:
            self._format.restore(partials[row])
            means = softmax.result(partials[row], None)
            factors = self._factors_of(frame, "results", head)
            with code.loop(0, dim, code.lanes) as at:
                floats[at] = means(at) * factors.vector(at)
            self._output.input_row(frame, first + row).write(head * dim, dim, floats.vector)
        with code.when(frame.table(SCORED_HEADS).integers["stride"] > 0):
            self._write_scores(frame, first, rows, queries.first, pages, head)

    def _write_scores(
        self, frame: Frame, first: Value, rows: Value, queries: Array, pages: Array, head: Value
    ) -> None:
        code, count = frame.code, pages_for(self._positions)
        number = frame.given(SCORED_HEADS, frame.layer)[head].cast("fptosi", I64)
        with code.when(number >= 0):
            keys = code.stack(I64, count)
            with code.loop(0, count) as page:
                keys[page] = pages[page] + self._page_offset(frame, head)
            chunk = Chunk(keys, keys, *map(code.value, (0, count, self._positions, 0, 0)))
            out = frame.given(SCORES, number * frame.tokens + first)
            self._format.score(rows, queries, chunk, Rows(out, count * PAGE_TOKENS))

    def _factors_of(self, frame: Frame, name: str, head: Value) -> Array:
        row = CacheFactors.ROWS.index(name) * self._size
        return frame.weights(self._factors).of(F32) + (head * self._heads.dim + row)

    def _page_offset(self, frame: Frame, head: Value) -> Value:
        return frame.state_offset + head * self._head_bytes
