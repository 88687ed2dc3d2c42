"""The thread that runs one loaded model."""

import logging
import math
import threading
import time
from collections import abc
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from constraints.errors import ConstraintError, RetriesExhaustedError
from engines.cache.budget import CacheBudget
from engines.cache.paged_slots import PagedSlots
from engines.cache.pages import PagedKVCache
from engines.cache.whole_slots import WholeSlots
from engines.errors import (
    ContextLengthError,
    EngineError,
    GenerationError,
    OutOfRetriesError,
    OverloadedError,
    ShuttingDownError,
    UnmetConstraintError,
    UnsupportedModelError,
)
from engines.generation.activity import Activity
from engines.generation.draft_model import DraftModel
from engines.generation.drafts import Drafts
from engines.generation.encodings import Encodings, PromptImages
from engines.generation.pace import Pace
from engines.generation.proposer import DraftingRunner
from engines.generation.sampling import Query, Sampled, sampling_runner
from engines.generation.scheduler import Scheduler, work_of
from engines.generation.scoring import LabelScoring, PromptScoring
from engines.generation.sequence import Sequence
from engines.generation.stream import Addressed, DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.options import PrefixFolder
from engines.types import STEP_TOKENS, GenerationRequest, ModelRunner, SeeingRunner, Span, Watcher

logger = logging.getLogger("tokenmill")

# How often to look again while other models hold all of the cache's memory.
_RETRY_SECONDS = 0.02

Work = Sequence | PromptScoring | LabelScoring


class Engine:
    def __init__(
        self,
        runner: ModelRunner,
        vocabulary: Vocabulary,
        budget: CacheBudget,
        *,
        draft_cost: float | None,
        queue_seconds: float | None,
        turn_ends: Collection[int] = (),
        read_share: float = 1,
        step_tokens: int = STEP_TOKENS,
        draft_model: DraftModel | None = None,
        prefix_folder: PrefixFolder | None = None,
    ) -> None:
        """`draft_cost` is the plan's `token_cost`, or None for no drafts."""
        self.context = runner.context
        own = runner.drafter if isinstance(runner, DraftingRunner) else None
        self.drafts = (
            Drafts(draft_cost, draft_model or own) if draft_cost and runner.cache.reusable else None
        )
        self._queue_seconds = queue_seconds or math.inf
        self._pace = Pace(read_share)
        self._runner = sampling_runner(runner)
        self._vocabulary = vocabulary
        cache = runner.cache
        self._slots = (
            PagedSlots(cache, budget, prefix_folder)
            if isinstance(cache, PagedKVCache)
            else WholeSlots(cache, budget)
        )
        self._scheduler = Scheduler[Work](
            self._slots, vocabulary.end_ids.union(turn_ends), step_tokens
        )
        self._arrivals: list[Work] = []
        self._undelivered: list[Work] = []
        """Those whose last step has yet to be turned into text."""
        self._progress: list[Addressed] = []
        self._slot_count = cache.slots
        self._closing: EngineError | None = None
        self._news = threading.Condition()
        vision = runner.vision if isinstance(runner, SeeingRunner) else None
        self._encodings = vision and Encodings(vision, self._wake)
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def cache_bytes(self) -> int:
        return self._slots.used

    @property
    def occupancy(self) -> tuple[int, int]:
        """How many sequences have a slot, and how many wait for one."""
        running, waiting = self._scheduler.counts
        return running, waiting + len(self._arrivals)

    @property
    def activities(self) -> list[Activity | None]:
        """Of each slot."""
        jobs = self._scheduler.by_slot
        return [jobs[n].activity if n in jobs else None for n in range(self._slot_count)]

    def submit(self, request: GenerationRequest, watcher: Watcher | None = None) -> DeltaStream:
        """Start generating. Call it on the event loop that will read the stream."""
        stream = DeltaStream(request.choices, watcher, may_wait=request.may_wait)
        sequences = [
            Sequence(request, choice, stream, self._vocabulary, self.context, self.drafts)
            for choice in range(request.choices)
        ]
        self._enqueue(request, *sequences)
        return stream

    def score(self, request: GenerationRequest, watcher: Watcher | None = None) -> DeltaStream:
        """Like `submit`, but the stream has the prompt's own logprobs, and nothing is written."""
        stream = DeltaStream(1, watcher, may_wait=request.may_wait)
        self._enqueue(request, PromptScoring(request, stream, self._vocabulary))
        return stream

    def score_labels(
        self, ids: abc.Sequence[int], request: GenerationRequest, watcher: Watcher | None = None
    ) -> DeltaStream:
        """The stream's one delta has the logprobs that these tokens have after the prompt."""
        stream = DeltaStream(1, watcher, may_wait=request.may_wait)
        self._enqueue(request, LabelScoring(request, stream, self._vocabulary, ids))
        return stream

    def _enqueue(self, request: GenerationRequest, *sequences: Work) -> None:
        if len(request.prompt) + isinstance(sequences[0], Sequence) > self.context:
            raise ContextLengthError(len(request.prompt), self.context)
        if (highest := max(request.prompt)) >= self._vocabulary.size:
            raise UnsupportedModelError(
                f"The prompt has the token {highest}, for which the model has no weights. "
                "Use the tokenizer and template that it was trained with."
            )
        for sequence in sequences:
            sequence.images = self._images_of(request) if request.views else None
            sequence.must_pause = request.must_pause
        with self._news:
            if self._closing:
                raise self._closing
            self._arrivals += sequences
            self._news.notify()

    def _images_of(self, request: GenerationRequest) -> PromptImages:
        if not self._encodings:
            raise UnsupportedModelError("The model takes no images. The server's log says why.")
        if request.views[-1].end >= len(request.prompt):
            raise UnsupportedModelError("The prompt ends in an image. Put some text after it.")
        return PromptImages(request.views, request.owner, self._encodings)

    def _wake(self) -> None:
        with self._news:
            self._news.notify()

    def close(self) -> None:
        """End every open request with an error, and wait for the thread to stop."""
        with self._news:
            self._closing = ShuttingDownError()
            self._news.notify()
        self._thread.join()

    def _run(self) -> None:
        while self._take_arrivals():
            try:
                self._step()
            except Exception as error:
                self._fail_all(_explain(error))
        self._fail_all(self._closing or ShuttingDownError())
        if self._encodings:
            self._encodings.close()
        self._slots.close()

    def _take_arrivals(self) -> bool:
        """Sleep until there is work. False means that the engine is closing."""
        if not any(self._scheduler.counts):
            self._deliver()
        elif not self._arrivals:
            return not self._closing
        with self._news:
            self._news.wait_for(lambda: self._arrivals or self._scheduler.jobs or self._closing)
            for sequence in self._arrivals:
                self._scheduler.add(sequence)
            self._arrivals.clear()
            return not self._closing

    def _drop_unwanted(self) -> None:
        now = time.monotonic()
        for sequence in self._scheduler.jobs:
            stream = sequence.stream
            if sequence.cached_tokens is not None:
                stream.waiting_since = None
            elif now - (stream.waiting_since or now) > self._queue_seconds and not stream.closed:
                problem = f"The request waited {self._queue_seconds:g} s for its turn."
                remedy = "Try again soon, or raise max_queue_time in the server's config."
                self._fail([sequence], OverloadedError(f"{problem} {remedy}"))
            if sequence.images and (error := sequence.images.error) and not stream.closed:
                self._fail([sequence], error)
            if stream.closed:
                self._scheduler.remove(sequence)

    def _step(self) -> None:
        """All threads but this one are idle between two passes, so it does only what they need."""
        self._drop_unwanted()
        self._scheduler.give_way()
        decoding = self._scheduler.decoding
        if self.drafts:
            self._make_drafts(self.drafts, decoding)
        plan = self._scheduler.schedule(self._pace.allowance(beside_streams=bool(decoding)))
        if not plan:
            self._deliver()
            with self._news:
                self._news.wait(_RETRY_SECONDS)
            return
        has_prompts = len(plan) > len(decoding)
        if has_prompts and any(span.start == 0 for span in plan.values()):
            self._deliver()  # A text's first token may take a pass of its own.
        reading = [job for job in plan if job.activity.is_reading]
        for job in reading:
            if job.activity.begin(job.cached_tokens or 0):
                self._note_progress(job)
        asked: dict[Work, slice] = {}
        started = time.perf_counter()
        try:
            queries = partial(self._queries, plan, asked)
            samples, _ = self._runner.step([*plan.values()], queries, meanwhile=self._deliver)
        except Exception as error:
            self._fail(plan, error)
            return
        seconds = time.perf_counter() - started
        self._scheduler.commit(plan)
        for job in reading:
            job.activity.note_read(plan[job].start + len(plan[job].tokens))
            self._note_progress(job)
        if has_prompts:
            self._pace.record(sum(map(work_of, plan.values())) - len(decoding), seconds)
        elif self.drafts and len(plan) == 1:
            self.drafts.note_step(next(iter(plan.values())).drafted, seconds)
        for sequence, own in asked.items():
            self._advance(sequence, plan[sequence], samples[own])

    def _note_progress(self, job: Work) -> None:
        if (progress := job.activity.reading).processed > job.stream.furthest:
            job.stream.furthest = progress.processed
            self._progress.append((job.stream, progress))

    def _make_drafts(self, drafts: Drafts, decoding: dict[Work, int]) -> None:
        if replies := {job: slot for job, slot in decoding.items() if isinstance(job, Sequence)}:
            is_alone = self._scheduler.counts == (1, 0)
            if drafts.has_model:  # It takes a while.
                self._deliver()
            for sequence, error in drafts.make(replies, is_alone=is_alone):
                self._fail([sequence], error)

    def _queries(self, plan: dict[Work, Span], asked: dict[Work, slice]) -> list[Query]:
        """With their masks, which are made while the pass runs. It fills `asked`."""
        queries: list[Query] = []
        row = 0
        for sequence, span in plan.items():
            if span.logit_rows:
                try:
                    own = sequence.queries(span, row)
                except Exception as error:
                    self._fail([sequence], error)
                else:
                    asked[sequence] = slice(len(queries), len(queries) + len(own))
                    queries += own
                row += span.logit_rows
        return queries

    def _advance(self, sequence: Work, span: Span, samples: list[Sampled]) -> None:
        try:
            is_finished = sequence.take(span, samples)
            sequence.activity.note_written(len(sequence.tokens) - sequence.activity.reading.total)
            self._scheduler.rewind(sequence)
            if is_finished:
                self._scheduler.remove(sequence)
        except Exception as error:
            if isinstance(error, GenerationError):  # NaN may have reached the tokens before it.
                self._scheduler.discard(sequence)
            self._fail([sequence], error)
        else:
            self._undelivered.append(sequence)

    def _deliver(self) -> None:
        items, self._progress = self._progress, []
        for sequence in self._undelivered:
            try:
                if delta := sequence.delta():
                    items.append((sequence.stream, delta))
            except Exception as error:
                items.append((sequence.stream, _explain(error)))
        self._undelivered.clear()
        DeltaStream.put_each(items)

    def _fail(self, sequences: Iterable[Work], error: Exception) -> None:
        self._deliver()
        failure = _explain(error)
        DeltaStream.put_each((sequence.stream, failure) for sequence in sequences)

    def _fail_all(self, error: EngineError) -> None:
        self._fail(self._scheduler.jobs, error)
        for sequence in self._scheduler.jobs:
            # The cache may be what failed. The slot is free all the same.
            with suppress(Exception):
                self._scheduler.remove(sequence)
        self._slots.stop_waiting()


def _explain(error: Exception) -> EngineError:
    if isinstance(error, EngineError):
        return error
    if isinstance(error, RetriesExhaustedError):
        remedy = "Say in the prompt what the schema asks there, or loosen it."
        return OutOfRetriesError(f"The model did not meet the schema: {error}. {remedy}")
    if isinstance(error, ConstraintError):
        return UnmetConstraintError(f"The output format could not be met: {error}. Simplify it.")
    logger.error("Generation failed", exc_info=error)
    return GenerationError("Generation failed. The server's log has the cause.")
