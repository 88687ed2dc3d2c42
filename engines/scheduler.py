"""Decides which tokens run in each step. Deals in integers only."""

from collections import deque
from collections.abc import Iterable
from typing import Generic, TypeVar

from engines.slots import Slot, SlotTable, shared_length
from engines.types import Span

STEP_TOKENS = 256
# A token at this position costs about twice what the first does, for its attention.
_DOUBLING_POSITION = 2048
# A shared prefix shorter than this is quicker to compute again than to wait for.
_WORTH_WAITING_FOR = 32


class Job:
    """Tokens that are known, of which the cache may hold only the first few."""

    def __init__(self, tokens: Iterable[int]) -> None:
        self.tokens = list(tokens)
        self.draft: list[int] = []
        """Guesses at what follows. They run with the last known token, where there is room."""
        self.cached_tokens: int | None = None
        """How much of the prompt was already in the cache, once the job has started."""


J = TypeVar("J", bound=Job)


def work_of(span: Span) -> int:
    """In tokens at the start of a text."""
    return len(span.tokens) * (_DOUBLING_POSITION + span.start) // _DOUBLING_POSITION


class Scheduler(Generic[J]):
    """Each step spends one token budget on closing the gaps between known and computed tokens."""

    def __init__(self, slots: SlotTable) -> None:
        self._slots = slots
        self._waiting: deque[J] = deque()
        self._running: dict[J, Slot] = {}  # The oldest comes first.

    @property
    def jobs(self) -> list[J]:
        return [*self._running, *self._waiting]

    @property
    def decoding(self) -> list[J]:
        """Those with one token left to compute."""
        return [j for j, slot in self._running.items() if len(j.tokens) - len(slot.tokens) == 1]

    def add(self, job: J) -> None:
        self._waiting.append(job)

    def remove(self, job: J) -> None:
        if job in self._running:
            self._slots.release(self._running.pop(job))
        else:
            self._waiting.remove(job)

    def rewind(self, job: J) -> None:
        """Drops what was drafted wrongly or taken back. The last token must run, for its logits."""
        slot = self._running[job]
        if len(slot.tokens) >= len(job.tokens):
            self._slots.rewind(slot, len(job.tokens) - 1)

    def schedule(self, prompt_work: int = STEP_TOKENS) -> dict[J, Span]:
        """Decoding jobs come first, then their drafts. Prompts share `prompt_work` evenly."""
        self._make_room()
        self._admit()
        plan: dict[J, Span] = {}
        decoding = self.decoding
        room = STEP_TOKENS - len(decoding)
        for job in decoding:
            plan[job] = self._span(job, 1, room // (2 * len(decoding)))
        room = STEP_TOKENS - sum(len(span.tokens) for span in plan.values())
        gaps = {j: len(j.tokens) - len(s.tokens) for j, s in self._running.items() if j not in plan}
        # The shortest first, so that the others get what it leaves of its share.
        for served, job in enumerate(sorted(gaps, key=gaps.__getitem__)):
            sharing, position = len(gaps) - served, len(self._running[job].tokens)
            affordable = prompt_work * _DOUBLING_POSITION // (_DOUBLING_POSITION + position)
            if room > 0:
                share = max(1, min(room, affordable) // sharing)
                plan[job] = span = self._span(job, min(gaps[job], share), share - gaps[job])
                room -= len(span.tokens)
                prompt_work -= work_of(span)
        return plan

    def commit(self, plan: dict[J, Span]) -> None:
        """Record that a plan's tokens are now in the cache."""
        for job, span in plan.items():
            self._running[job].tokens += span.tokens

    def _span(self, job: J, count: int, most_drafted: int) -> Span:
        slot = self._running[job]
        start, end = len(slot.tokens), len(slot.tokens) + count
        if end < len(job.tokens):
            return Span(slot.index, start, job.tokens[start:end], 0)
        draft = job.draft[:most_drafted]
        if draft and not self._slots.grow(slot, end + len(draft)):
            draft = []
        return Span(slot.index, start, job.tokens[start:] + draft, 1 + len(draft))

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
