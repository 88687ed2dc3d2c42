"""Decides which tokens run in each step. Deals in integers only."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Generic, TypeVar

from engines.cache.slots import Lineage, Slot, SlotTable, Text, shared_length
from engines.generation.activity import DOUBLING_POSITION, Activity
from engines.generation.encodings import PromptImages
from engines.types import STEP_TOKENS, Shortlist, Span

# A shared prefix shorter than this is quicker to compute again than to wait for.
_WORTH_WAITING_FOR = 32


class Job:
    """Tokens that are known, of which the cache may hold only the first few."""

    def __init__(self, tokens: Iterable[int], owner: str = "") -> None:
        self.tokens = list(tokens)
        self.owner = owner
        self.activity = Activity(len(self.tokens))
        self.draft: list[int] = []
        """Guesses at what follows. They run while it is decoding, where there is room."""
        self.cached_tokens: int | None = None
        """How much of the prompt was already in the cache, once the job has started."""
        self.is_loading: Callable[[], bool] | None = None
        """Whether its prefix is on its way from the disk. None until that has been looked for."""
        self.images: PromptImages | None = None
        """If it has images."""
        self.shortlist: Shortlist | None = None
        self.must_pause: Callable[[], bool] | None = None

    @property
    def first_wanted(self) -> int:
        """The first position whose logits it still needs. No cache can stand in for those."""
        return len(self.tokens) - 1


J = TypeVar("J", bound=Job)


def work_of(span: Span) -> int:
    """In tokens at the start of a text."""
    return len(span.tokens) * (DOUBLING_POSITION + span.start) // DOUBLING_POSITION


class Scheduler(Generic[J]):
    """Each step spends one token budget on closing the gaps between known and computed tokens."""

    def __init__(
        self, slots: SlotTable, turn_ends: Collection[int] = (), step_tokens: int = STEP_TOKENS
    ) -> None:
        """`step_tokens` is the budget of a step that has only prompts."""
        self._slots, self._turn_ends, self._step_tokens = slots, turn_ends, step_tokens
        self._waiting: deque[J] = deque()
        self._running: dict[J, Slot] = {}  # The oldest comes first.
        self._paused: list[J] = []

    @property
    def jobs(self) -> list[J]:
        return [*self._running, *self._waiting, *self._paused]

    @property
    def counts(self) -> tuple[int, int]:
        """Running and waiting. Any thread may ask."""
        return len(self._running), len(self._waiting)

    @property
    def by_slot(self) -> dict[int, J]:
        """The running. Any thread may ask."""
        return {slot.index: job for job, slot in self._running.copy().items()}

    @property
    def decoding(self) -> dict[J, int]:
        """Those with one token left to compute, and their slots."""
        running = self._running.items()
        return {j: slot.index for j, slot in running if len(j.tokens) - len(slot.tokens) == 1}

    def add(self, job: J) -> None:
        self._waiting.append(job)

    def remove(self, job: J) -> None:
        if job.images:
            job.images.stop()
        self._take_out(job)

    def _take_out(self, job: J) -> None:
        if job in self._running:
            self._slots.release(self._running.pop(job))
        else:
            (self._paused if job in self._paused else self._waiting).remove(job)

    def give_way(self) -> None:
        """A paused job frees its slot. It later goes on from the cache, as a preempted one does."""
        for job in [job for job in self.jobs if job.must_pause]:
            is_due = bool(job.must_pause and job.must_pause())
            if is_due != (job in self._paused):
                self._take_out(job)
                (self._paused if is_due else self._waiting).append(job)

    def discard(self, job: J) -> None:
        """For a job whose cache must not be reused."""
        self._slots.discard(self._running[job])

    def rewind(self, job: J) -> None:
        """Drops what was drafted wrongly or taken back. The last token must run, for its logits."""
        slot = self._running[job]
        if slot.lineage.is_long != (len(job.tokens) > self._slots.longest_short_text):
            self._slots.rewind(slot, 0)
            slot.lineage = self._lineage(job)
        elif job.first_wanted < len(slot.tokens):
            self._slots.rewind(slot, job.first_wanted)

    def schedule(self, allowance: int = STEP_TOKENS) -> dict[J, Span]:
        """Decoding jobs come first, then their drafts. Prompts share what is left evenly."""
        self._make_room()
        self._admit()
        plan: dict[J, Span] = {}
        decoding = self.decoding
        for_drafts = min((STEP_TOKENS - len(decoding)) // 2, allowance)
        for job in decoding:
            plan[job] = self._span(job, 1, for_drafts // len(decoding))
        if len(plan) == len(self._running):
            return plan
        drafted = sum(len(span.tokens) - 1 for span in plan.values())
        allowance -= min(drafted, allowance // 2)
        gaps = {job: gap for job in self._running if job not in plan and (gap := self._gap(job))}
        # Streams wait for the whole step, and each row of logits takes up to a megabyte.
        is_short = decoding or any(job.first_wanted < len(job.tokens) - 1 for job in gaps)
        room = STEP_TOKENS if is_short else self._step_tokens
        room -= sum(len(span.tokens) for span in plan.values())
        # The shortest first, so that the others get what it leaves of its share.
        for served, job in enumerate(sorted(gaps, key=gaps.__getitem__)):
            sharing, position = len(gaps) - served, len(self._running[job].tokens)
            affordable = allowance * DOUBLING_POSITION // (DOUBLING_POSITION + position)
            if room > 0:
                share = max(1, min(room, affordable) // sharing)
                # A short rest would read all the weights once more.
                most = share if decoding else max(share, min(room // sharing, share * 5 // 4))
                count = gaps[job] if gaps[job] <= most else share
                count = job.images.fitted(position, count) if job.images else count
                plan[job] = span = self._span(job, count, 0)
                room -= len(span.tokens)
                allowance -= work_of(span)
        return plan

    def commit(self, plan: dict[J, Span]) -> None:
        """Record that a plan's tokens are now in the cache."""
        for job, span in plan.items():
            self._slots.record(self._running[job], span)
            if job.images and span.encoded:
                job.images.release(span.start + len(span.tokens))

    def _gap(self, job: J) -> int:
        """How many of its tokens could run now."""
        start, end = len(self._running[job].tokens), len(job.tokens)
        return job.images.readable(start, end) if job.images else end - start

    def _span(self, job: J, count: int, most_drafted: int) -> Span:
        slot = self._running[job]
        start, end = len(slot.tokens), len(slot.tokens) + count
        rows = max(0, end - max(start, job.first_wanted))
        is_long = slot.lineage.is_long
        if job.draft and not is_long:
            most_drafted = int(min(most_drafted, self._slots.longest_short_text - end))
        draft = job.draft[:most_drafted]
        if draft and not self._slots.grow(slot, end + len(draft)):
            draft = []
        tokens = job.tokens[start:end] + draft
        views, encoded = (v.views, v.encoded(start, end)) if (v := job.images) else ((), {})
        return Span(
            slot.index,
            start,
            tokens,
            rows + len(draft),
            is_long,
            len(draft),
            views,
            encoded,
            job.shortlist,
        )

    def _lineage(self, job: J) -> Lineage:
        return Lineage(job.owner, len(job.tokens) > self._slots.longest_short_text)

    def _text(self, job: J) -> Text:
        return Text(job.tokens, job.first_wanted, self._lineage(job), self._turn_ends)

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
            if self._prefix_is_loading(job):
                break  # Later jobs would take the room that it is loaded into.
            if self._prefix_is_coming(job):
                promised += 1
                continue
            if (slot := self._slots.acquire(self._text(job))) is None:
                return
            self._waiting.remove(job)
            self._running[job] = slot
            if job.cached_tokens is None:
                job.cached_tokens = len(slot.tokens)
        self._slots.stop_waiting()

    def _prefix_is_loading(self, job: J) -> bool:
        job.is_loading = job.is_loading or self._slots.load_saved(self._text(job))
        return bool(job.is_loading and job.is_loading())

    def _prefix_is_coming(self, job: J) -> bool:
        """Whether a running job is about to compute a good part of this one's prompt."""
        if not self._slots.reusable:
            return False
        coming = {
            slot: shared
            for other, slot in self._running.items()
            if slot.lineage == self._lineage(job)
            and len(other.tokens) - len(slot.tokens) > 1
            and (shared := min(shared_length(job.tokens, other.tokens), job.first_wanted))
            > len(slot.tokens)
        }
        if not coming:
            return False
        slot = max(coming, key=coming.__getitem__)
        if waits := coming[slot] - self._slots.cached_length(self._text(job)) >= _WORTH_WAITING_FOR:
            self._slots.expect_branch(slot, coming[slot])
        return waits
