"""Runs a text encoder on many texts at once, one after another in the same rows."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.models.encoder import TextEncoder
from engines.native.encoders.classifier import Classifier
from engines.native.encoders.stages import EncoderStages, EncoderWorkspace
from engines.native.executable import Executable
from engines.native.ops.embedding import MappedTable
from engines.native.ops.norms import Normalise
from engines.native.threads.pool import StepJob
from engines.options import CacheDtype
from engines.types import EncoderText

BATCH_TOKENS = 240
"""Whole tiles on every target, and few enough that a small model's stay in a core's cache."""
BATCH_TEXTS = 32
"""Each takes a whole page, however short it is."""
KEPT_TOKENS = 512
"""A longer text gets a workspace of its own, and all threads."""


class TextProgram(EncoderStages):
    def __init__(self, encoder: TextEncoder, cache_dtype: CacheDtype = "auto") -> None:
        super().__init__(encoder.width, cache_dtype)
        self.encoder = encoder
        tables = filter(None, (encoder.words, encoder.positions, encoder.segments))
        self.tables = {table.name: (table.rows, encoder.width) for table in tables}
        if encoder.first_norm:
            self.place(Normalise, encoder.first_norm)
        for index, block in enumerate(encoder.blocks):
            self.place_block(block, encoder.naming, index)
        if encoder.last_norm:
            self.place(Normalise, encoder.last_norm)

    def working_bytes(self, context: int, threads: int) -> int:
        longest = self.workspace_bytes(context) if context > KEPT_TOKENS else 0
        return threads * self.workspace_bytes(KEPT_TOKENS, BATCH_TEXTS) + longest


class TextRunner:
    """Any number of threads may call it. They share its count of cores."""

    def __init__(
        self, folder: Path, program: TextProgram, executable: Executable, threads: int
    ) -> None:
        self._program, self._executable, self._threads = program, executable, threads
        self._encoder = encoder = program.encoder
        self._tables = {n: MappedTable(folder, n, shape[0]) for n, shape in program.tables.items()}
        self._classifier = encoder.classifier and Classifier(encoder.classifier, folder)
        self._idle: list[tuple[EncoderWorkspace, StepJob]] = []
        self._running: set[int] = set()

    def run(self, texts: Sequence[EncoderText]) -> list[NDArray[np.float32]]:
        lengths = [len(text.ids) for text in texts]
        if not 0 < min(lengths) <= max(lengths) <= self._encoder.context:
            raise IndexError("a text is empty, or longer than the context")
        bounds = [0, *accumulate(lengths)]
        positions = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
        states = self._embedded(texts, lengths, positions)
        with self._workspace(bounds[-1]) as (workspace, job):
            workspace.residual[: len(states)] = states
            sharing = 1 if len(states) > KEPT_TOKENS else len(self._running)
            threads = max(1, self._threads // sharing)
            with workspace.on_texts(lengths, positions, threads):
                self._executable.pool.run(job, threads)
            states[:] = workspace.residual[: len(states)]
            if not np.isfinite(states.sum()):
                workspace.clear()
        by_text = [states[start:end] for start, end in pairwise(bounds)]
        return self._classifier.logits(by_text) if self._classifier else by_text

    def _embedded(
        self, texts: Sequence[EncoderText], lengths: list[int], positions: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        encoder, tables = self._encoder, self._tables
        ids = np.fromiter(chain.from_iterable(text.ids for text in texts), np.int64)
        if (highest := ids.max()) >= encoder.words.rows:
            raise UnsupportedModelError(
                f"A text has the token {highest}, for which the model has no weights. "
                "Use the tokenizer that it was trained with."
            )
        rows = tables[encoder.words.name][ids] * np.float32(encoder.word_scale)
        if encoder.segments:
            starts = np.repeat([text.second_from or len(text.ids) for text in texts], lengths)
            segments = np.minimum(positions >= starts, encoder.segments.rows - 1)
            rows += tables[encoder.segments.name][segments]
        if encoder.positions:
            rows += tables[encoder.positions.name][self._counted(ids, positions)]
        return rows

    def _counted(self, ids: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
        if (padding := self._encoder.padding_id) is None:
            return positions
        counts = (is_real := ids != padding).cumsum()
        before_text = (counts - is_real)[np.arange(len(ids)) - positions]
        counted: NDArray[np.int64] = (counts - before_text) * is_real + padding
        return counted

    @contextmanager
    def _workspace(self, tokens: int) -> Iterator[tuple[EncoderWorkspace, StepJob]]:
        if tokens > KEPT_TOKENS:
            with self._counted_as_running():
                yield self._new_workspace(tokens)
            return
        try:
            own = self._idle.pop()
        except IndexError:
            own = self._new_workspace(KEPT_TOKENS)
        with self._counted_as_running():
            yield own
        self._idle.append(own)

    def _new_workspace(self, tokens: int) -> tuple[EncoderWorkspace, StepJob]:
        workspace = EncoderWorkspace(self._program, tokens, BATCH_TEXTS)
        return workspace, StepJob(self._executable.records_in(workspace))

    @contextmanager
    def _counted_as_running(self) -> Iterator[None]:
        self._running.add(threading.get_ident())
        try:
            yield
        finally:
            self._running.remove(threading.get_ident())
