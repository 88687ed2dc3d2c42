"""Cuts a step's attention into tasks for any number of threads. No cut changes a result.

A run is consecutive tokens of one sequence, and a piece is some of a run's chunks of positions.
Prompts are cut into runs, and short spans first into pieces. A bundle is the pieces that begin in a
shared page, and a task is a bundle for one KV head. So a shared prefix is fetched once for all.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

import numpy as np

from engines.cache.pages import oldest_seen
from engines.models.description import Heads
from engines.native.attention.attend import CHUNK_TOKENS, PartialSoftmax
from engines.native.compiler.values import F32, I64
from engines.native.resources import Filled, Step, Table
from engines.system.buffers import aligned
from engines.types import PAGE_TOKENS, Span

RUN = dict.fromkeys(["row", "tokens", "position", "last", "pages", "partial", "partial_sets"])
"""Where its page table and its partials begin. It has a set of partials for each unmerged chunk."""
PIECE = dict.fromkeys(["run", "first_chunk", "end_chunk", "partial_set"])
"""A run's first piece merges its chunks as it goes, into the set 0."""

UNBOUNDED = 2**31 - 1

_TASKS_A_THREAD = 12
_CHUNK_PAGES = CHUNK_TOKENS // PAGE_TOKENS
# Cut by chunks, a span needs memory for each token and chunk. A single token always gets it.
_MOST_TOKENS_IN_PIECES, _MOST_PARTIAL_BYTES = 32, 2**26
_MOST_CHUNKS_IN_A_PIECE = 4  # They stay in a core's own cache for the rest of their bundle.
_RUN_TOKENS = (36, 24, 12, 6, 3, 2)  # The longer ones fill whole tiles on every target.


class _Part(NamedTuple):
    """Those tokens of a span that may see ahead to the same last position."""

    start: int
    tokens: int
    last: int


@dataclass(frozen=True)
class AttentionTasks(Table):
    FIELDS = {
        "run_count": None, "runs": I64, "bundle_count": None, "bundles": I64, "pieces": I64,
        "pages": I64, "partials_a_head": None, "partials": F32,
    }  # fmt: skip

    heads: Heads
    window: int | None
    sees_ahead: str = "nothing"

    @property
    def ahead(self) -> int:
        """How far a token could see, if its text or its image went on."""
        if self.sees_ahead == "its text" and self.window:
            return self.window - 1
        return 0 if self.sees_ahead == "nothing" else UNBOUNDED

    def fill(self, step: Step) -> Filled:
        runs: list[tuple[int, ...]] = []
        bundles = defaultdict[tuple[int, ...], list[tuple[int, ...]]](list)
        wanted = -(-_TASKS_A_THREAD * step.threads // self.heads.kv_count)
        parts = [(n, part) for n, span in enumerate(step.batch) for part in self._parts(span)]
        work = sum(part.tokens * len(self._chunks(*part)) for _, part in parts)
        tables = [step.cache.addresses(span.slot, self.window) for span in step.batch]
        distinct = len({page for table in tables for page in table[::_CHUNK_PAGES]})
        piece_chunks = min(max(1, distinct // wanted), _MOST_CHUNKS_IN_A_PIECE)
        row = partial = 0
        first_pages = [0, *accumulate(map(len, tables))]
        for number, part in parts:
            table, (length, is_short) = tables[number], self._run_length(part, wanted / work)
            for offset in range(0, part.tokens, length):
                position, tokens = part.start + offset, min(length, part.tokens - offset)
                own = self._chunks(position, tokens, part.last)
                inner = range(-(-(own.start + 1) // piece_chunks) * piece_chunks, own.stop)
                cuts = [own.start, *(inner[::piece_chunks] if is_short else ()), own.stop]
                for index, (first, end) in enumerate(pairwise(cuts)):
                    page = table[min(len(table), (first + 1) * _CHUNK_PAGES) - 1]
                    bundle = bundles[(page, offset) if is_short else (len(runs),)]
                    bundle.append((len(runs), first, end, first + 1 - cuts[1] if index else 0))
                sets = 1 + cuts[-1] - cuts[1]
                runs.append((row, tokens, position, part.last, first_pages[number], partial, sets))
                row += tokens
                partial += sets * tokens * (self.heads.count // self.heads.kv_count)
        floats = partial * self.heads.kv_count * PartialSoftmax(self.heads.dim).size
        return {
            "run_count": len(runs),
            "runs": np.array(runs, np.int64),
            "bundle_count": len(bundles),
            "bundles": np.array([0, *accumulate(map(len, bundles.values()))], np.int64),
            "pieces": np.array([*chain(*bundles.values())], np.int64),
            "pages": np.array([*chain(*tables)], np.int64),
            "partials_a_head": partial,
            "partials": aligned(floats, np.float32),
        }

    def _parts(self, span: Span) -> Iterator[_Part]:
        start, end = span.start, span.start + len(span.tokens)
        for placed in span.views if self.sees_ahead == "its image" else ():
            if start < placed.end and placed.start < end:
                if start < placed.start:
                    yield _Part(start, placed.start - start, 0)
                    start = placed.start
                yield _Part(start, placed.end - start, placed.end - 1)
                start = placed.end
        if start < end:
            yield _Part(start, end - start, end - 1 if self.sees_ahead == "its text" else 0)

    def _run_length(self, part: _Part, tasks_a_work: float) -> tuple[int, bool]:
        """And whether the part is short enough to be cut into pieces."""
        count, chunks = part.tokens, len(self._chunks(*part))
        share = max(1, round(tasks_a_work * count * chunks))
        size = 4 * count * chunks * self.heads.count * PartialSoftmax(self.heads.dim).size
        is_short = count == 1 or (count <= _MOST_TOKENS_IN_PIECES and size <= _MOST_PARTIAL_BYTES)
        runs = -(-share // chunks) if is_short else share
        if runs == 1 and is_short:
            return count, True
        return next((n for n in _RUN_TOKENS if n * runs <= count), 1), is_short

    def _chunks(self, position: int, tokens: int, last: int) -> range:
        first, own = oldest_seen(position, self.window) // CHUNK_TOKENS, position + tokens - 1
        return range(first, max(own, min(own + self.ahead, last)) // CHUNK_TOKENS + 1)
