"""Runs a program. Between a step's first and last instruction there is no Python."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from engines.generation.drafting import LONGEST_DRAFT
from engines.generation.scheduler import work_of
from engines.native.compiler.store import KernelStore
from engines.native.convert import WEIGHTS
from engines.native.program import Program
from engines.native.targets.target import Target
from engines.native.threads.governor import Governor
from engines.native.threads.pool import StepJob, shared_pool
from engines.native.workspace import Workspace
from engines.system.buffers import mapped, read_weights
from engines.types import STEP_TOKENS, Batch, Logits
from engines.weights.store import manifest_of

# Longer steps have longer tasks and read little memory, so other counts of threads suit them.
_MOST_WORK_OF_REPLIES = 24


class NativeRunner:
    def __init__(
        self,
        folder: Path,
        program: Program,
        target: Target,
        context: int,
        *,
        slots: int,
        threads: int,
        store: KernelStore,
    ) -> None:
        decoder = program.decoder
        self.program, self.target, self.threads, self.context = program, target, threads, context
        self.vocab_size = decoder.head.vocab_size
        symbols = [stage.symbol(target) for stage in program.kinds]
        identity = repr((store.version, manifest_of(folder), decoder, symbols))
        self._workspace = Workspace(
            folder, program, slots, hashlib.sha256(identity.encode()).hexdigest()
        )
        self.cache = self._workspace.cache
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(read_weights, folder / WEIGHTS, program.weight_bytes)
            functions = program.compiled(target, store)
            self._pool = shared_pool(target, store)
        self._weights = reading.result()
        residual = mapped(4 * STEP_TOKENS * decoder.width)
        self._residual = residual.view(np.float32).reshape(STEP_TOKENS, -1)
        self._records = [
            self._workspace.record(
                placed, functions[placed.stage], self._weights[placed.weight_offset :]
            )
            for placed in program.stages
        ]
        addresses = [record.ctypes.data for record in self._records]
        self._job = StepJob(addresses)
        self._job_without_logits = StepJob(addresses[: program.stages_with_state])
        self._token_cost = program.token_cost(target)
        self._for_replies, self._for_prompts = Governor(threads), Governor(threads)

    def forward(self, batch: Batch) -> Logits:
        self._check(batch)
        work = sum(map(work_of, batch))
        governor = self._for_prompts if work > _MOST_WORK_OF_REPLIES else self._for_replies
        step = self._workspace.begin(batch, self._residual, governor.threads)
        job = self._job if len(step.logits) else self._job_without_logits
        started = time.perf_counter()
        self._workspace.run(step, job, self._pool)
        seconds = time.perf_counter() - started
        share = job.stages / self._job.stages
        governor.record(share * (1 + self._token_cost * (work - 1)), seconds, job.idle_seconds)
        return step.logits[:, : self.vocab_size]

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
