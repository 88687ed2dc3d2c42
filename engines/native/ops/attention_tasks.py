"""Cuts a step's attention into tasks for any number of threads. No cut changes a result.

A run is consecutive tokens of one sequence, and a piece is some of a run's chunks of positions. A
task is a piece, for one KV head. Prompts are cut into runs, and short spans first into pieces.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engines.cache.pages import oldest_seen
from engines.models.description import Heads
from engines.native.compiler.values import F32, I64
from engines.native.kernels.attention import CHUNK_TOKENS, PartialSoftmax
from engines.native.resources import Filled, Step, Table
from engines.system.buffers import aligned

RUN = dict.fromkeys(["row", "tokens", "position", "pages", "partial", "partial_sets"])
"""Where its page table and its partials begin. It has a set of partials for each unmerged chunk."""
PIECE = dict.fromkeys(["run", "first_chunk", "end_chunk", "partial_set"])
"""A run's first piece merges its chunks as it goes, into the set 0."""

_TASKS_A_THREAD = 12
# Cut by chunks, a span needs memory for each token and chunk. A single token always gets it.
_MOST_TOKENS_IN_PIECES, _MOST_PARTIAL_BYTES = 32, 2**26
_RUN_TOKENS = (36, 24, 12, 6, 3, 2)  # The longer ones fill whole tiles on every target.


@dataclass(frozen=True)
class AttentionTasks(Table):
    FIELDS = {
        "run_count": None, "runs": I64, "piece_count": None, "pieces": I64,
        "pages": I64, "partials_a_head": None, "partials": F32,
    }  # fmt: skip

    heads: Heads
    window: int | None

    def fill(self, step: Step) -> Filled:
        runs: list[tuple[int, ...]] = []
        pieces: list[tuple[int, ...]] = []
        pages: list[int] = []
        wanted = -(-_TASKS_A_THREAD * step.threads // self.heads.kv_count)
        work = sum(len(s.tokens) * len(self._chunks(s.start, len(s.tokens))) for s in step.batch)
        row = partial = 0
        for span in step.batch:
            for position, tokens, cuts in self._runs(span.start, len(span.tokens), wanted / work):
                pieces += (
                    (len(runs), first, end, first + 1 - cuts[1] if index else 0)
                    for index, (first, end) in enumerate(pairwise(cuts))
                )
                sets = 1 + cuts[-1] - cuts[1]
                runs.append((row, tokens, position, len(pages), partial, sets))
                row += tokens
                partial += sets * tokens * (self.heads.count // self.heads.kv_count)
            pages += step.cache.addresses(span.slot, self.window)
        floats = partial * self.heads.kv_count * PartialSoftmax(self.heads.dim).size
        return {
            "run_count": len(runs),
            "runs": np.array(runs, np.int64),
            "piece_count": len(pieces),
            "pieces": np.array(pieces, np.int64),
            "pages": np.array(pages, np.int64),
            "partials_a_head": partial,
            "partials": aligned(floats, np.float32),
        }

    def _runs(
        self, start: int, count: int, pieces_a_work: float
    ) -> Iterator[tuple[int, int, list[int]]]:
        """Each one's position, its tokens, and the chunks at which its pieces begin and end."""
        chunks = len(self._chunks(start, count))
        share = max(1, round(pieces_a_work * count * chunks))
        size = 4 * count * chunks * self.heads.count * PartialSoftmax(self.heads.dim).size
        fits = count == 1 or (count <= _MOST_TOKENS_IN_PIECES and size <= _MOST_PARTIAL_BYTES)
        runs = -(-share // chunks) if fits else share
        length = (
            count if runs == 1 and fits else next((n for n in _RUN_TOKENS if n * runs <= count), 1)
        )
        for position in range(start, start + count, length):
            tokens = min(length, start + count - position)
            own = self._chunks(position, tokens)
            pieces = min(len(own), -(-share // runs))
            yield position, tokens, [own.start + len(own) * n // pieces for n in range(pieces + 1)]

    def _chunks(self, position: int, tokens: int) -> range:
        first = oldest_seen(position, self.window) // CHUNK_TOKENS
        return range(first, (position + tokens - 1) // CHUNK_TOKENS + 1)
