"""Runs a recognizer's two programs."""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from engines.native.executable import Executable
from engines.native.formats.format import padded
from engines.native.ops.cross_attention import SCORED_HEADS, SCORES, STATES
from engines.native.preparation import Prepared
from engines.native.resources import LOGITS
from engines.native.threads.governor import Governor
from engines.native.threads.job import StepJob
from engines.native.transcription.decoder import DecoderProgram, DecoderWorkspace
from engines.native.transcription.encoder import AudioProgram, AudioRunner
from engines.types import PAGE_TOKENS, Batch, Logits, Span

_ROW_COST = 0.2
"""What one more window adds to a step of one: it reads keys and values of its own."""


def executable_of(ready: Prepared[AudioProgram] | Prepared[DecoderProgram]) -> Executable:
    return Executable(ready.conversion, ready.program, ready.target, ready.store)


class NativeRecognizer:
    def __init__(
        self,
        encoder: Prepared[AudioProgram],
        decoder: Prepared[DecoderProgram],
        slots: int,
        threads: int,
    ) -> None:
        own = self._decoder = decoder.program.decoder
        self.slots, self.context, self.vocab_size = slots, own.context, own.head.vocab_size
        self.mels, self._states = encoder.program.mels, encoder.program.positions
        self._encoder = AudioRunner(encoder.program, executable_of(encoder))
        self._executable = executable_of(decoder)
        self._workspace = DecoderWorkspace(decoder.program, decoder.conversion, slots)
        self._job = StepJob(self._executable.records_in(self._workspace))
        self._threads, self._governor = threads, Governor(threads)

    def hear(self, slot: int, features: NDArray[np.float32], token: int) -> Logits:
        states = self._encoder.encode(features, self._threads)
        return self._run([Span(slot, 0, [token], 1)], self._threads, {STATES.name: states})

    def forward(self, batch: Batch) -> Logits:
        started = time.perf_counter()
        logits = self._run(batch, self._governor.threads, {})
        if all(len(span.tokens) == 1 for span in batch):
            work, seconds = 1 + _ROW_COST * (len(batch) - 1), time.perf_counter() - started
            self._governor.record(work, seconds, self._job.idle_seconds)
        return logits

    def scores(
        self, slot: int, tokens: Sequence[int], heads: Sequence[tuple[int, int]]
    ) -> NDArray[np.float32]:
        blocks = self._decoder.blocks
        numbers = np.full((len(blocks), self._decoder.attentions[0].heads.count), -1, np.float32)
        numbers[*np.transpose(heads)] = range(len(heads))
        scores = np.zeros((len(heads) * len(tokens), padded(self._states, PAGE_TOKENS)), np.float32)
        rows = {SCORED_HEADS.name: numbers, SCORES.name: scores}
        self._run([Span(slot, 0, tokens, 0)], self._threads, rows)
        scores *= np.float32(math.log(2))
        return scores[:, : self._states].reshape(len(heads), len(tokens), -1)

    def _run(self, batch: Batch, threads: int, rows: Mapping[str, NDArray[np.float32]]) -> Logits:
        self._check(batch)
        with self._workspace.on(step := self._workspace.step(batch, threads, rows)):
            self._executable.run(self._job, step)
        return step.rows[LOGITS][:, : self.vocab_size]

    def _check(self, batch: Batch) -> None:
        """All that would make the kernels step outside their arrays."""
        if sum(len(span.tokens) for span in batch) > self.context:
            raise IndexError(f"a step has at most {self.context} tokens")
        for span in batch:
            count = len(span.tokens)
            if not (0 <= span.start <= self.context - count and 0 <= span.logit_rows <= count):
                raise IndexError("a span lies outside the context, or asks for too many logits")
            if not 0 <= min(span.tokens) <= max(span.tokens) < self.vocab_size:
                raise IndexError("a token is no index into the vocabulary")
