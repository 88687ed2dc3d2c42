"""Decides which tokens run in each step. Deals in integers only."""

from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from engines.slots import Slot, SlotTable, shared_length
from engines.types import Span

STEP_TOKENS = 256
# Every stream waits for the whole step, so prompts get less of it while anyone is decoding.
PROMPT_TOKENS_WHILE_DECODING = 48
# A shared prefix shorter than this is quicker to compute again than to wait for.
_WORTH_WAITING_FOR = 32


class Job:
    """Tokens that are known, of which the cache may hold only the first few."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens = list(tokens)
        self.cached_tokens: int | None = None
        """How much of the prompt was already in the cache, once the job has started."""


J = TypeVar("J", bound=Job)


class Scheduler(Generic[J]):
    """Each step spends one token budget on closing the gaps between known and computed tokens."""

    def __init__(self, slots: SlotTable, step_tokens: int = STEP_TOKENS) -> None:
        self._slots = slots
        self._step_tokens = step_tokens
        self._waiting: deque[J] = deque()
        self._running: dict[J, Slot] = {}  # The oldest comes first.
        self._turn = 0

    @property
    def jobs(self) -> list[J]:
        return [*self._running, *self._waiting]

    def add(self, job: J) -> None:
        self._waiting.append(job)

    def remove(self, job: J) -> None:
        if job in self._running:
            self._slots.release(self._running.pop(job))
        else:
            self._waiting.remove(job)

    def rewind(self, job: J) -> None:
        """If a job has taken tokens back, its last one runs again, for the logits."""
        slot = self._running[job]
        if len(slot.tokens) >= len(job.tokens):
            self._slots.rewind(slot, len(job.tokens) - 1)

    def schedule(self) -> dict[J, Span]:
        self._make_room()
        self._admit()
        gaps = {job: len(job.tokens) - len(slot.tokens) for job, slot in self._running.items()}
        plan = {job: self._span(job, 1) for job, gap in gaps.items() if gap == 1}
        budget = self._step_tokens - len(plan)
        if plan:
            budget = min(budget, PROMPT_TOKENS_WHILE_DECODING)
        prompts = deque(job for job in gaps if job not in plan)
        self._turn += 1
        prompts.rotate(-self._turn)
        for job in prompts:
            if budget > 0:
                plan[job] = self._span(job, min(gaps[job], budget))
                budget -= gaps[job]
        return plan

    def commit(self, plan: dict[J, Span]) -> None:
        """Record that a plan's tokens are now in the cache."""
        for job, span in plan.items():
            self._running[job].tokens += span.tokens

    def _span(self, job: J, count: int) -> Span:
        slot = self._running[job]
        start, end = len(slot.tokens), len(slot.tokens) + count
        return Span(slot.index, start, job.tokens[start:end], int(end == len(job.tokens)))

    def _make_room(self) -> None:
        """When the cache is full, the youngest jobs go back to waiting so that the oldest end."""
        for job in list(self._running):
            while job in self._running and not self._slots.grow(
                self._running[job], len(job.tokens)
            ):
                youngest, slot = self._running.popitem()
                self._slots.release(slot)
                self._waiting.appendleft(youngest)

    def _admit(self) -> None:
        promised = 0  # A job that waits for a prefix keeps its claim to a slot.
        for job in list(self._waiting):
            if promised >= self._slots.idle:
                break
            if self._prefix_is_coming(job):
                promised += 1
                continue
            if (slot := self._slots.acquire(job.tokens)) is None:
                return
            self._waiting.remove(job)
            self._running[job] = slot
            if job.cached_tokens is None:
                job.cached_tokens = len(slot.tokens)
        self._slots.stop_waiting()

    def _prefix_is_coming(self, job: J) -> bool:
        """Whether a running job is about to compute a good part of this one's prompt."""
        if not self._slots.reusable:
            return False
        coming = max(
            (
                shared_length(job.tokens, other.tokens)
                for other, slot in self._running.items()
                if len(other.tokens) - len(slot.tokens) >= _WORTH_WAITING_FOR
            ),
            default=0,
        )
        return (
            coming > 0 and coming - self._slots.longest_prefix(job.tokens)[0] >= _WORTH_WAITING_FOR
        )
