"""A small model that guesses for a large one. It follows one text, and reads only its end."""

import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

from engines.cache.slots import shared_length
from engines.generation.proposer import DraftQuery
from engines.generation.sampling import Draw, Query, Sampled, in_whole_groups, sampling_runner
from engines.generation.scheduler import J, Job
from engines.types import LONGEST_DRAFT, STEP_TOKENS, ModelRunner, Span

DRAFT_CONTEXT = 1024
# Models lean on a text's first tokens. What lies between these two, drafts from the text supply.
_HEAD, _TAIL = 16, 384
_MOST_UNREAD = 512
_TIMED_STEPS = 9
_LONGEST_TIMED_STEP = 80  # A recurrent model rereads up to a page after a wrong guess.
_FIRST_COST = 0.1
_READ_IN_A_STEP = 64  # Roughly, in the time of the large model's.


class DraftModel:
    name, longest, may_skip = "model", LONGEST_DRAFT, True

    def __init__(self, runner: ModelRunner) -> None:
        self._runner, self._sampling_runner = runner, sampling_runner(runner)
        self._held: list[int] = []
        self._skipped, self._owner = 0, ""
        self._steps_to_wait = 0
        self._job: Callable[[], Job | None] = lambda: None
        self._own_seconds, self._large_seconds = (
            deque[float](maxlen=_TIMED_STEPS) for _ in range(2)
        )

    def cost(self, drafted: int, asks: int) -> float:
        if len(self._own_seconds) < _TIMED_STEPS or not self._large_seconds:
            return _FIRST_COST
        return median(self._own_seconds) / median(self._large_seconds)

    def note_step(self, seconds: float) -> None:
        self._large_seconds.append(seconds)

    def begin(self, slots: Mapping[J, int], *, is_alone: bool) -> list[J]:
        # Beside other work, a step is bound by arithmetic, and guesses would only add to it.
        return [job for job in slots if is_alone and self._follows(job)]

    def propose(self, asks: Sequence[DraftQuery]) -> list[Sampled]:
        [(job, draft, draw)] = asks
        return [self._sample_after([*job.tokens, *draft], draw)]

    def _follows(self, job: Job) -> bool:
        """A long prompt is read only once the reply has gone on a while.

        Owners share nothing. For each reply, a guess that was dear is timed anew.
        """
        if job.owner != self._owner:
            self._held, self._skipped, self._owner = [], 0, job.owner
        if job is not self._job():
            self._job, view = weakref.ref(job), self._view(job.tokens)
            self._steps_to_wait = (len(view) - shared_length(view, self._held)) // _READ_IN_A_STEP
            self._own_seconds.clear()
        self._steps_to_wait -= 1
        return self._steps_to_wait < 0

    def _sample_after(self, text: list[int], draw: Draw) -> Sampled:
        view, runner = self._view(text), self._runner
        known = runner.cache.resumable(0, min(shared_length(view, self._held), len(view) - 1))
        started = time.perf_counter()
        for start in range(known, len(view), STEP_TOKENS):
            tokens = [
                t if 0 <= t < runner.vocab_size else 0 for t in view[start : start + STEP_TOKENS]
            ]
            rows = int(start + STEP_TOKENS >= len(view))
            queries = partial(self._queries, draw) if rows else list
            samples, _ = self._sampling_runner.step([Span(0, start, tokens, rows)], queries)
        self._held = view
        if len(view) - known <= _LONGEST_TIMED_STEP:
            self._own_seconds.append(time.perf_counter() - started)
        return samples[0]

    def _queries(self, draw: Draw) -> list[Query]:
        """The two models may differ in their padding."""
        allowed = in_whole_groups(draw.allowed, self._runner.vocab_size)
        return [Query(0, draw._replace(allowed=allowed), wants_probability=True)]

    def _view(self, text: list[int]) -> list[int]:
        """It stays put while it can, since a move means reading it all again."""
        context = self._runner.context
        head, tail = min(_HEAD, context // 4), min(_TAIL, context // 2)
        view = text[:head] + text[head + self._skipped :]
        is_short = self._skipped and len(view) < head + tail // 2
        unread = len(view) - shared_length(view, self._held)
        if is_short or len(view) > context or unread > _MOST_UNREAD:
            self._skipped = max(0, len(text) - head - tail)
        return text[:head] + text[head + self._skipped :]
