"""All that a program's stages work in, but for their weights."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.cache.pages import PagedKVCache
from engines.native.formats.format import PANEL, padded
from engines.native.ops.embedding import Embedding
from engines.native.program import PlacedStage, Program
from engines.native.resources import Step
from engines.native.threads.pool import Pool, StepJob
from engines.system.buffers import aligned, mapped
from engines.types import Batch


class Workspace:
    def __init__(self, folder: Path, program: Program, slots: int, identity: str = "") -> None:
        decoder = program.decoder
        self.cache = PagedKVCache(
            program.page_bytes, program.state, slots, decoder.longest_short_text, identity
        )
        self.scratch = mapped(max(stage.resources.scratch_bytes for stage in program.kinds))
        self._embedding = Embedding(decoder, folder)
        self._logits_width = padded(decoder.head.vocab_size, PANEL)
        tables = (table for stage in program.kinds for table in stage.resources.tables)
        self._tables = {table: np.zeros(len(table.FIELDS), np.int64) for table in tables}

    def record(
        self, placed: PlacedStage, function: int, weights: NDArray[np.uint8]
    ) -> NDArray[np.int64]:
        """What a job has the address of, for that stage."""
        fields = placed.stage.record(
            lambda table: self._tables[table].ctypes.data,
            function=function,
            weights=weights.ctypes.data,
            scratch=self.scratch.ctypes.data,
            layer=placed.layer,
            state_offset=placed.state_offset,
            log_offset=placed.log_offset,
        )
        return np.array(fields, np.int64)

    def begin(self, batch: Batch, room: NDArray[np.float32], threads: int) -> Step:
        """`room` is for the residual stream."""
        tokens: list[int] = []
        positions: list[int] = []
        for span in batch:
            end = span.start + len(span.tokens)
            self.cache.open_for_writing(span.slot, span.start, end, span.drafted)
            tokens += span.tokens
            positions += range(span.start, end)
        residual = room[: len(tokens)]
        self._embedding.look_up(tokens, positions, residual)
        rows, width = sum(span.logit_rows for span in batch), self._logits_width
        return Step(
            batch,
            np.array(positions, np.int64),
            residual,
            self._embedding.look_up_for_layers(tokens),
            aligned(rows * width, np.float32).reshape(rows, width),
            self.cache,
            threads,
        )

    def run(self, step: Step, job: StepJob, pool: Pool) -> None:
        filled = [table.fill(step) for table in self._tables]  # Held until the step ends.
        for (table, record), fields in zip(self._tables.items(), filled, strict=True):
            values = map(fields.__getitem__, table.FIELDS)
            record[:] = [v if isinstance(v, int) else v.ctypes.data for v in values]
        pool.run(job, step.threads)
