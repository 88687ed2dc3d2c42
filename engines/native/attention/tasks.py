"""Cuts a step's attention into tasks for any number of threads. No cut changes a result.

A run is consecutive tokens of one sequence, and a piece is some of a run's chunks of positions.
Prompts are cut into runs, and short spans first into pieces. A bundle is the pieces that begin in a
shared page, and a task is a bundle for one KV head. So a shared prefix is fetched once for all.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

import numpy as np

from engines.cache.pages import oldest_seen
from engines.models.description import Heads
from engines.native.attention.attend import CHUNK_TOKENS, PartialSoftmax
from engines.native.compiler.values import F32, I64
from engines.native.resources import Filled, Step, Table
from engines.system.buffers import aligned
from engines.types import PAGE_TOKENS, Span

RUN = dict.fromkeys(["row", "tokens", "position", "pages", "partial", "partial_sets"])
"""Where its page table and its partials begin. It has a set of partials for each unmerged chunk."""
PIECE = dict.fromkeys(["run", "first_chunk", "end_chunk", "partial_set"])
"""A run's first piece merges its chunks as it goes, into the set 0."""

_TASKS_A_THREAD = 12
_CHUNK_PAGES = CHUNK_TOKENS // PAGE_TOKENS
# Cut by chunks, a span needs memory for each token and chunk. A single token always gets it.
_MOST_TOKENS_IN_PIECES, _MOST_PARTIAL_BYTES = 32, 2**26
_MOST_CHUNKS_IN_A_PIECE = 4  # They stay in a core's own cache for the rest of their bundle.
_RUN_TOKENS = (36, 24, 12, 6, 3, 2)  # The longer ones fill whole tiles on every target.


@dataclass(frozen=True)
class AttentionTasks(Table):
    FIELDS = {
        "run_count": None, "runs": I64, "bundle_count": None, "bundles": I64, "pieces": I64,
        "pages": I64, "partials_a_head": None, "partials": F32,
    }  # fmt: skip

    heads: Heads
    window: int | None

    def fill(self, step: Step) -> Filled:
        runs: list[tuple[int, ...]] = []
        bundles = defaultdict[tuple[int, ...], list[tuple[int, ...]]](list)
        pages: list[int] = []
        wanted = -(-_TASKS_A_THREAD * step.threads // self.heads.kv_count)
        work = sum(len(s.tokens) * len(self._chunks(s.start, len(s.tokens))) for s in step.batch)
        tables = [step.cache.addresses(span.slot, self.window) for span in step.batch]
        distinct = len({page for table in tables for page in table[::_CHUNK_PAGES]})
        piece_chunks = min(max(1, distinct // wanted), _MOST_CHUNKS_IN_A_PIECE)
        row = partial = 0
        for span, table in zip(step.batch, tables, strict=True):
            length, is_short = self._run_length(span, wanted / work)
            for offset in range(0, len(span.tokens), length):
                position, tokens = span.start + offset, min(length, len(span.tokens) - offset)
                own = self._chunks(position, tokens)
                inner = range(-(-(own.start + 1) // piece_chunks) * piece_chunks, own.stop)
                cuts = [own.start, *(inner[::piece_chunks] if is_short else ()), own.stop]
                for index, (first, end) in enumerate(pairwise(cuts)):
                    page = table[min(len(table), (first + 1) * _CHUNK_PAGES) - 1]
                    bundle = bundles[(page, offset) if is_short else (len(runs),)]
                    bundle.append((len(runs), first, end, first + 1 - cuts[1] if index else 0))
                sets = 1 + cuts[-1] - cuts[1]
                runs.append((row, tokens, position, len(pages), partial, sets))
                row += tokens
                partial += sets * tokens * (self.heads.count // self.heads.kv_count)
            pages += table
        floats = partial * self.heads.kv_count * PartialSoftmax(self.heads.dim).size
        return {
            "run_count": len(runs),
            "runs": np.array(runs, np.int64),
            "bundle_count": len(bundles),
            "bundles": np.array([0, *accumulate(map(len, bundles.values()))], np.int64),
            "pieces": np.array([*chain(*bundles.values())], np.int64),
            "pages": np.array(pages, np.int64),
            "partials_a_head": partial,
            "partials": aligned(floats, np.float32),
        }

    def _run_length(self, span: Span, tasks_a_work: float) -> tuple[int, bool]:
        """And whether the span is short enough to be cut into pieces."""
        count = len(span.tokens)
        chunks = len(self._chunks(span.start, count))
        share = max(1, round(tasks_a_work * count * chunks))
        size = 4 * count * chunks * self.heads.count * PartialSoftmax(self.heads.dim).size
        is_short = count == 1 or (count <= _MOST_TOKENS_IN_PIECES and size <= _MOST_PARTIAL_BYTES)
        runs = -(-share // chunks) if is_short else share
        if runs == 1 and is_short:
            return count, True
        return next((n for n in _RUN_TOKENS if n * runs <= count), 1), is_short

    def _chunks(self, position: int, tokens: int) -> range:
        first = oldest_seen(position, self.window) // CHUNK_TOKENS
        return range(first, (position + tokens - 1) // CHUNK_TOKENS + 1)
