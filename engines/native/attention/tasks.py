"""Cuts a step's attention into tasks for any number of threads. No cut changes a result.

A run is consecutive tokens of one sequence, and a piece is some of a run's chunks of positions.
Prompts are cut into runs, and short spans first into pieces. A task is a piece for one KV head,
with those of other sequences that begin in the same page. So a shared prefix is fetched once.

Python writes only a record for each part of a span, and a task finds its own place in those.
"""

import math
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from engines.cache.pages import oldest_seen
from engines.models.description import Heads
from engines.native.attention.attend import PartialSoftmax
from engines.native.attention.format import BLOCK_ROWS, CHUNK_PAGES, CHUNK_TOKENS
from engines.native.compiler.code import Record
from engines.native.compiler.math import first_where
from engines.native.compiler.values import F32, I64, Array, Value, Variable
from engines.native.resources import COUNTERS, Filled, Step, Table
from engines.native.targets.schedule import Schedule
from engines.system.buffers import aligned
from engines.types import PAGE_TOKENS, Span

UNBOUNDED = 2**31 - 1

_CUTS = Schedule.attention
_SEGMENT_TOKENS = 16  # Their keys fill whole cache lines.
_MOST_RUN_ROWS = 4 * BLOCK_ROWS
_WHOLE_TILES = 12  # That many rows fill them on every target.
_MOST_PARTIAL_BYTES = 2**26  # Cut by chunks, a span needs memory for each token and chunk.


class Part(NamedTuple):
    """Those tokens of a span that may see ahead to the same `last` position."""

    row: Value
    position: Value
    tokens: Value
    last: Value
    pages: Value
    """Where its page table begins."""
    first_chunk: Value
    end_chunk: Value
    span_tokens: Value
    """If it is its span's first part. Its segments cover them all."""
    run_tokens: Value
    piece_chunks: Value
    pieces: Value
    """Of each run. With more than one, each chunk leaves its partials, from `partial` on."""
    partial: Value
    stores_as_it_attends: Value
    """Then it has no segments: each piece rounds its queries, and the last writes to the cache."""
    merges_as_it_attends: Value
    """In the last piece to finish. Otherwise its tokens count as unmerged."""
    # How many the earlier parts have.
    segments: Value
    tasks: Value
    unmerged_tokens: Value


class Run(NamedTuple):
    part: Part
    first: Value
    """Among the part's tokens."""
    tokens: Value

    @property
    def row(self) -> Value:
        return self.part.row + self.first

    @property
    def position(self) -> Value:
        return self.part.position + self.first


class Piece(NamedTuple):
    run: Run
    kv_head: Value
    first_chunk: Value
    end_chunk: Value


@dataclass(frozen=True)
class AttentionTasks(Table):
    FIELDS = {
        "part_count": None, "parts": I64, "pages": I64, "partials_a_head": None, "partials": F32,
        "segments": None, "tasks": None, "unmerged_tokens": None,
    }  # fmt: skip

    heads: Heads
    window: int | None
    sees_ahead: str = "nothing"
    only_caches: bool = False
    """Then every span has segments, and no task runs."""

    @property
    def ahead(self) -> int:
        """How far a token could see, if its text or its image went on."""
        if self.sees_ahead == "its text" and self.window:
            return self.window - 1
        return 0 if self.sees_ahead == "nothing" else UNBOUNDED

    @property
    def most_run_tokens(self) -> int:
        return max(1, _MOST_RUN_ROWS * self.heads.kv_count // self.heads.count)

    def fill(self, step: Step) -> Filled:
        heads, (parts, pages) = self.heads, self._listed(step)
        group, floats = heads.count // heads.kv_count, PartialSoftmax(heads.dim).size
        wanted = -(-_CUTS.tasks_a_thread * step.threads // heads.kv_count)
        work, prefixes = 0, dict[int, int]()
        for _, _, tokens, _, table, first, end, _ in parts:
            prefixes[pages[table + first * CHUNK_PAGES] or table] = end - first
            work += tokens * (end - first)
        short_piece = min(max(1, sum(prefixes.values()) // wanted), _CUTS.most_chunks_in_a_piece)
        records, partial, segments, tasks, unmerged = list[int](), 0, 0, 0, 0
        for part in parts:
            row, position, tokens, _, _, first, end, span_tokens = part
            partials = tokens * group * (end - first)
            size = 4 * floats * heads.kv_count * (partial + partials)
            is_short = tokens <= _CUTS.most_tokens_in_pieces and size <= _MOST_PARTIAL_BYTES
            piece = short_piece if (is_short or tokens == 1) and not self.only_caches else UNBOUNDED
            pieces = (end - 1) // piece - first // piece + 1
            runs = wanted * tokens * (end - first) / (work * pieces)
            length = self._run_tokens(tokens, runs) if tokens > 1 else 1
            is_small = tokens * group <= _CUTS.few_rows and end - first <= _CUTS.few_chunks
            merges = pieces == 1 or (is_small and (row + tokens) * heads.kv_count <= COUNTERS)
            is_idle = tokens == 1 and work * heads.kv_count <= step.threads
            stores = (pieces == 1 or is_idle) and tokens == span_tokens <= length
            stores &= not self.only_caches
            records += part
            records += length, piece, pieces, partial, stores, merges, segments, tasks, unmerged
            if span_tokens and not stores:
                segments += (position % _SEGMENT_TOKENS + span_tokens - 1) // _SEGMENT_TOKENS + 1
            tasks += -(-tokens // length) * pieces * heads.kv_count
            partial += partials * (pieces > 1)
            unmerged += tokens * (not merges)
        return {
            "part_count": len(parts),
            "parts": array("q", records),
            "pages": pages,
            "partials_a_head": partial,
            "partials": partial and aligned(partial * heads.kv_count * floats, np.float32),
            "segments": segments,
            "tasks": tasks,
            "unmerged_tokens": unmerged,
        }

    def _listed(self, step: Step) -> "tuple[list[tuple[int, ...]], array[int]]":
        """The fields of each `Part` that no cut changes, and all page tables."""
        parts, pages, row, ahead = list[tuple[int, ...]](), array("q"), 0, self.ahead
        for span in step.batch:
            span_tokens = len(span.tokens)
            for position, tokens, last in self._parts(span):
                first, own = oldest_seen(position, self.window), position + tokens - 1
                newest = max(own, min(own + ahead, last)) if ahead else own
                chunks = first // CHUNK_TOKENS, newest // CHUNK_TOKENS + 1
                parts.append((row, position, tokens, last, len(pages), *chunks, span_tokens))
                row, span_tokens = row + tokens, 0
            pages += step.cache.addresses(span.slot, self.window)
        return parts, pages

    def _parts(self, span: Span) -> Iterator[tuple[int, int, int]]:
        """Each one's position, tokens and last position."""
        start, end = span.start, span.start + len(span.tokens)
        for placed in span.views if self.sees_ahead == "its image" else ():
            if start < placed.end and placed.start < end:
                if start < placed.start:
                    yield start, placed.start - start, 0
                    start = placed.start
                yield start, placed.end - start, placed.end - 1
                start = placed.end
        if start < end:
            yield start, end - start, end - 1 if self.sees_ahead == "its text" else 0

    def _run_tokens(self, tokens: int, runs: float) -> int:
        """For about that many runs. Under a block of rows, they share too little of their reads."""
        group = self.heads.count // self.heads.kv_count
        longest = tokens / runs * (_CUTS.tasks_a_thread / _CUTS.least_tasks_a_thread)
        length = int(max(tokens / runs, min(-(-BLOCK_ROWS // group), longest), 1))
        length, whole = min(length, self.most_run_tokens), math.lcm(_WHOLE_TILES, group) // group
        return length if length < whole or length >= tokens else length - length % whole


class Parts:
    """A kernel's view of `AttentionTasks`."""

    def __init__(self, table: Record, kv_heads: int) -> None:
        self._kv_heads = kv_heads
        self._count, self._records = table.integers["part_count"], table.arrays["parts"]
        self._pages = table.arrays["pages"]

    def pages(self, part: Part) -> Array:
        return self._pages + part.pages

    def segment(self, index: Value) -> Run:
        """Tokens whose keys and values one thread writes."""
        _, part = self._find("segments", index)
        start = (index - part.segments) * _SEGMENT_TOKENS - part.position % _SEGMENT_TOKENS
        first = start.maximum(0)
        return Run(part, first, (start + _SEGMENT_TOKENS).minimum(part.span_tokens) - first)

    def unmerged_token(self, index: Value) -> Run:
        _, part = self._find("unmerged_tokens", index)
        return Run(part, index - part.unmerged_tokens, index.code.value(1))

    @contextmanager
    def pieces(self, task: Value) -> Iterator[Piece]:
        """A loop over a task's.

        The first part that has a shared piece takes it for all, and the others' tasks are empty.
        """
        code, (number, own) = task.code, self._find("tasks", task)
        index, runs = task - own.tasks, own.tokens.ceil_div(own.run_tokens)
        kv_head = index // runs % self._kv_heads
        piece = own.first_chunk // own.piece_chunks + index // runs // self._kv_heads
        first = (runs - 1 - index % runs) * own.run_tokens  # A range ends with short tasks.
        page, goes_on = self._shared_page(own, piece), Variable(code.value(1))
        is_alone = page.equals(0)
        others = is_alone.select(number, 0), is_alone.select(number + 1, self._count)
        with code.loop(*others) as other:
            part = self._part(other)
            with code.when(self._shared_page(part, piece).equals(page)):
                goes_on.value = (other < number).select(code.value(0), goes_on.value)
                with code.when(goes_on.value > 0):
                    run = Run(part, first, (part.tokens - first).minimum(part.run_tokens))
                    yield Piece(run, kv_head, *_chunks(part, piece))

    def _shared_page(self, part: Part, piece: Value) -> Value:
        """The address of the last page of the piece's first chunk, or 0 if it can share none."""
        (first, end), page = _chunks(part, piece), Variable(piece.code.value(0))
        with piece.code.when((first < end) & (part.tokens <= part.run_tokens)):
            newest = (part.position + part.tokens - 1) // PAGE_TOKENS
            page.value = self.pages(part)[newest.minimum((first + 1) * CHUNK_PAGES - 1)]
        return page.value

    def _part(self, number: Value) -> Part:
        record = self._records + number * len(Part._fields)
        return Part(*(record[index] for index in range(len(Part._fields))))

    def _find(self, counted: str, index: Value) -> tuple[Value, Part]:
        """The number of the part that has that one of the `counted`, and the part."""
        number = first_where(self._count - 1, lambda n: getattr(self._part(n + 1), counted) > index)
        return number, self._part(number)


def _chunks(part: Part, piece: Value) -> tuple[Value, Value]:
    first = piece * part.piece_chunks
    return first.maximum(part.first_chunk), (first + part.piece_chunks).minimum(part.end_chunk)
