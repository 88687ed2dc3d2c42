"""Runs a program. Between a step's first and last instruction there is no Python."""

import hashlib
import time
from collections.abc import Callable
from itertools import accumulate

from engines.generation.drafting import LONGEST_DRAFT
from engines.generation.scheduler import work_of
from engines.native.compiler.store import KernelStore
from engines.native.executable import Executable
from engines.native.program import Program
from engines.native.resources import LOGITS
from engines.native.steps import Steps
from engines.native.targets.target import Target
from engines.native.threads.governor import Governor
from engines.native.threads.pool import StepJob
from engines.native.workspace import Workspace
from engines.types import STEP_TOKENS, Batch, Logits, Span, ViewEncoder
from engines.weights.conversion import Conversion

# Longer steps have longer tasks and read little memory, so other counts of threads suit them.
_MOST_WORK_OF_REPLIES = 24


class NativeRunner:
    def __init__(
        self,
        conversion: Conversion,
        program: Program,
        target: Target,
        context: int,
        *,
        slots: int,
        threads: int,
        store: KernelStore,
        vision: ViewEncoder | None = None,
        on_read: Callable[[int], object],
    ) -> None:
        decoder = program.decoder
        self.program, self.target, self.context = program, target, context
        self.vocab_size = decoder.head.vocab_size
        symbols = [stage.symbol(target) for stage in program.kinds]
        precisions = [placed.stage.resources.precision for placed in program.stages]
        identity = repr((store.version, conversion.identity, decoder, symbols, precisions))
        self.vision = vision
        self._steps = Steps(
            conversion, program, slots, hashlib.sha256(identity.encode()).hexdigest()
        )
        self.cache = self._steps.cache
        self._executable = Executable(conversion, program, target, store, on_read)
        whole = decoder.images.most if decoder.images and decoder.sees_whole_images else 0
        # The activations of a text's very first token are huge, and the last layers cancel them.
        # What is left of a rounding error can then be as large as its logits.
        for_firsts = program.with_careful_feed_forwards()
        self._workspace = Workspace(for_firsts, STEP_TOKENS + whole)
        self._job_for_firsts = StepJob(self._executable.records_in(self._workspace, for_firsts))
        addresses = self._executable.records_in(self._workspace)
        self._job = StepJob(addresses)
        self._job_without_logits = StepJob(addresses[: program.stages_with_state])
        self._token_cost = program.token_cost(target)
        self.use_threads(threads)

    def use_threads(self, threads: int) -> None:
        self.threads = threads
        self._for_replies, self._for_prompts = Governor(threads), Governor(threads)

    def forward(self, batch: Batch) -> Logits:
        self._check(batch)
        starts = accumulate((span.logit_rows for span in batch), initial=0)
        firsts = {
            row: Span(span.slot, 0, span.tokens[:1], 1, span.is_long)
            for row, span in zip(starts, batch, strict=False)
            if span.start == 0 and span.logit_rows == len(span.tokens) and span.tokens[0] >= 0
        }
        after_firsts = self._run([*firsts.values()], self._job_for_firsts) if firsts else None
        job = self._job if any(span.logit_rows for span in batch) else self._job_without_logits
        work = sum(map(work_of, batch))
        governor = self._for_prompts if work > _MOST_WORK_OF_REPLIES else self._for_replies
        logits, seconds = self._run(batch, job, governor.threads)
        share = job.stages / self._job.stages
        governor.record(share * (1 + self._token_cost * (work - 1)), seconds, job.idle_seconds)
        if after_firsts:
            logits[[*firsts]] = after_firsts[0]
        return logits

    def _run(self, batch: Batch, job: StepJob, threads: int = 0) -> tuple[Logits, float]:
        """With the kernels' seconds."""
        step = self._steps.begin(batch, self._workspace.residual, threads or self.threads)
        started = time.perf_counter()
        with self._workspace.on(step):
            self._executable.pool.run(job, step.threads)
        return step.rows[LOGITS][:, : self.vocab_size], time.perf_counter() - started

    def _check(self, batch: Batch) -> None:
        """All that would make the kernels step outside their arrays."""
        if sum(len(span.tokens) for span in batch) > (most := self._workspace.capacity):
            raise IndexError(f"a step has at most {most} tokens")
        if len({span.slot for span in batch}) < len(batch):
            raise IndexError("a slot has two spans")
        for span in batch:
            count = len(span.tokens)
            if not (0 <= span.start <= self.context - count and 0 <= span.logit_rows <= count):
                raise IndexError("a span lies outside the context, or asks for too many logits")
            if max(span.tokens) >= self.vocab_size or (min(span.tokens) < 0 and not span.encoded):
                raise IndexError("a token is no index into the vocabulary")
            if span.views:
                self._check_views(span)
            if not 0 <= span.drafted <= min(LONGEST_DRAFT, count - 1):
                raise IndexError("a span has too many drafts")
            if not self.cache.can_start(span.slot, span.start):
                raise IndexError("a span starts where its slot lacks the state before it")

    def _check_views(self, span: Span) -> None:
        if not self.vision:
            raise IndexError("a span has images, and the model takes none")
        end = span.start + len(span.tokens)
        if self.vision.is_read_whole and any(v.start < end < v.end for v in span.views):
            raise IndexError("a span ends inside an image whose tokens all see each other")
