"""Runs a program. Between a step's first and last instruction there is no Python."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from engines.cache.pages import PagedKVCache
from engines.generation.drafting import LONGEST_DRAFT
from engines.native.compiler.jit import address_of
from engines.native.convert import WEIGHTS
from engines.native.formats.format import PANEL, padded
from engines.native.ops.embedding import Embedding
from engines.native.program import Program
from engines.native.resources import Step
from engines.native.targets.target import Target
from engines.native.threads.pool import StepJob, shared_pool
from engines.system.buffers import aligned, mapped, read_weights
from engines.system.machine import default_threads
from engines.types import STEP_TOKENS, Batch, Logits


class NativeRunner:
    def __init__(
        self,
        folder: Path,
        program: Program,
        target: Target,
        context: int,
        *,
        slots: int,
        threads: int | None,
    ) -> None:
        decoder = program.decoder
        self.context = context
        self.vocab_size = decoder.head.vocab_size
        self.cache = PagedKVCache(
            program.page_bytes, program.state, slots, decoder.longest_short_text
        )
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(read_weights, folder / WEIGHTS, program.weight_bytes)
            functions = {stage: address_of(stage, target) for stage in program.kinds}
            self._pool = shared_pool()
        self._weights = reading.result()
        self._embedding = Embedding(decoder, folder)
        residual = mapped(4 * STEP_TOKENS * decoder.width)
        self._residual = residual.view(np.float32).reshape(STEP_TOKENS, -1)
        self._scratch = mapped(max(stage.resources.scratch_bytes for stage in program.kinds))
        tables = (table for stage in program.kinds for table in stage.resources.tables)
        self._tables = {table: np.zeros(len(table.FIELDS), np.int64) for table in tables}
        self._records = [
            np.array(
                placed.stage.record(
                    lambda table: self._tables[table].ctypes.data,
                    function=functions[placed.stage],
                    weights=self._weights.ctypes.data + placed.weight_offset,
                    scratch=self._scratch.ctypes.data,
                    layer=placed.layer,
                    state_offset=placed.state_offset,
                    log_offset=placed.log_offset,
                ),
                np.int64,
            )
            for placed in program.stages
        ]
        addresses = [record.ctypes.data for record in self._records]
        self._job = StepJob(addresses, threads or default_threads())

    def forward(self, batch: Batch) -> Logits:
        self._check(batch)
        step = self._begin(batch)
        filled = [table.fill(step) for table in self._tables]  # Held until the step ends.
        for (table, record), fields in zip(self._tables.items(), filled, strict=True):
            values = map(fields.__getitem__, table.FIELDS)
            record[:] = [v if isinstance(v, int) else v.ctypes.data for v in values]
        self._pool.run(self._job)
        return step.logits[:, : self.vocab_size]

    def _begin(self, batch: Batch) -> Step:
        tokens: list[int] = []
        positions: list[int] = []
        for span in batch:
            end = span.start + len(span.tokens)
            self.cache.open_for_writing(span.slot, span.start, end, span.drafted)
            tokens += span.tokens
            positions += range(span.start, end)
        residual = self._residual[: len(tokens)]
        self._embedding.look_up(tokens, positions, residual)
        rows, width = sum(span.logit_rows for span in batch), padded(self.vocab_size, PANEL)
        return Step(
            batch,
            np.array(positions, np.int64),
            residual,
            self._embedding.look_up_for_layers(tokens),
            aligned(rows * width, np.float32).reshape(rows, width),
            self.cache,
            self._job.threads,
        )

    def _check(self, batch: Batch) -> None:
        """All that would make the kernels step outside their arrays."""
        if sum(len(span.tokens) for span in batch) > STEP_TOKENS:
            raise IndexError(f"a step has at most {STEP_TOKENS} tokens")
        if len({span.slot for span in batch}) < len(batch):
            raise IndexError("a slot has two spans")
        for span in batch:
            count = len(span.tokens)
            if not (0 <= span.start <= self.context - count and 0 <= span.logit_rows <= count):
                raise IndexError("a span lies outside the context, or asks for too many logits")
            if not 0 <= min(span.tokens) <= max(span.tokens) < self.vocab_size:
                raise IndexError("a token is no index into the vocabulary")
            if not 0 <= span.drafted <= min(LONGEST_DRAFT, count - 1):
                raise IndexError("a span has too many drafts")
            if not self.cache.can_start(span.slot, span.start):
                raise IndexError("a span starts where its slot lacks the state before it")
