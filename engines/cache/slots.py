"""Which tokens each cache slot holds, under one memory budget for all models."""

import itertools
import operator
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from engines.types import KVCache

# A cached ending this short is not worth a second slot: the next turn overwrites it.
_DISPOSABLE_TAIL = 16
_SHORT_PREFIX = 128  # Such as a template's header. It is quick to compute again.
_clock = itertools.count()


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


class Lineage(NamedTuple):
    """Only texts of one lineage can share a prefix."""

    owner: str = ""
    is_long: bool = False


@dataclass(eq=False)
class Slot:
    """One sequence's place in a cache. An idle slot keeps its tokens, as a prefix to reuse."""

    cache: KVCache
    index: int
    tokens: list[int] = field(default_factory=list)
    lineage: Lineage = Lineage()  # noqa: RUF009
    size: int = 0
    """The bytes that count against the budget."""
    busy: bool = False
    last_used: int = -1
    bookmarks: tuple[int, int] = (0, 0)
    """Its prompt's branch point and end."""

    def bookmark(self, places: tuple[int, int]) -> None:
        self.bookmarks = places
        self.cache.bookmark(self.index, places)

    def rewind(self, length: int) -> None:
        """To that length, or as far before it as the cache needs."""
        if length < len(self.tokens):
            del self.tokens[self.cache.resumable(self.index, length) :]

    def trim(self, length: int) -> None:
        self.rewind(length)
        size = self.cache.layout.bytes_for(len(self.tokens))
        if size < self.size:
            self.cache.trim(self.index, len(self.tokens))
            self.size = size


class CacheBudget:
    """The memory that all loaded models' caches share. Idle slots give way, the oldest first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.lock = threading.RLock()
        self.slots: list[Slot] = []
        self.queue: dict[object, None] = {}
        """The slot tables that are waiting for memory, in the order of their asking."""

    @property
    def used(self) -> int:
        return sum(slot.size for slot in self.slots)

    @property
    def spare(self) -> int:
        """What running requests leave."""
        return self.size - sum(slot.size for slot in self.slots if slot.busy)

    def grow(self, slot: Slot, tokens: int) -> bool:
        """Make room for a busy slot to hold `tokens` positions, unless running requests fill it."""
        extra = slot.cache.layout.bytes_for(tokens) - slot.size
        if extra <= 0:
            return True
        with self.lock:
            if extra > self.spare:
                return False
            slot.size += extra
            self._evict()
            return True

    def resize(self, size: int) -> None:
        """Idle slots give way at once, and running requests when they next grow."""
        with self.lock:
            self.size = size
            self._evict()

    def _evict(self) -> None:
        idle = (slot for slot in self.slots if slot.size and not slot.busy)
        for slot in sorted(idle, key=lambda slot: slot.last_used):
            if (excess := self.used - self.size) > 0:
                slot.trim(slot.cache.layout.tokens_in(max(0, slot.size - excess)))


class SlotTable:
    """One model's slots."""

    def __init__(self, cache: KVCache, budget: CacheBudget) -> None:
        self.reusable = cache.reusable
        self.longest_short_text = cache.longest_short_text
        self._cache = cache
        self._budget = budget
        self._slots = [Slot(cache, index) for index in range(cache.slots)]
        with budget.lock:
            budget.slots += self._slots

    @property
    def used(self) -> int:
        return sum(slot.size for slot in self._slots)

    @property
    def idle(self) -> int:
        return sum(not slot.busy for slot in self._slots)

    def longest_prefix(
        self, tokens: Sequence[int], most: int, lineage: Lineage
    ) -> tuple[int, Slot]:
        """How many of the first `most` tokens are cached, and where."""
        with self._budget.lock:
            shared = self._shared(tokens, most, lineage)
            found = [(self._cache.resumable(slot.index, length), slot) for length, slot in shared]
            return max(found, key=lambda pair: (pair[0], not pair[1].busy, -len(pair[1].tokens)))

    def branch_point(self, tokens: Sequence[int], lineage: Lineage) -> int:
        """Where a text leaves the nearest cached one, whether or not that can resume there.

        A conversation's next turn leaves nothing, and keeps the place that its first turn had.
        """
        with self._budget.lock:
            length, slot = max(self._shared(tokens, len(tokens), lineage), key=lambda pair: pair[0])
            earlier, prompt_end = slot.bookmarks
            if not length or length < prompt_end - _DISPOSABLE_TAIL:
                return length
            return earlier if earlier > _SHORT_PREFIX else prompt_end

    def _shared(
        self, tokens: Sequence[int], most: int, lineage: Lineage
    ) -> Iterator[tuple[int, Slot]]:
        for slot in self._slots:
            is_kin = self.reusable and slot.lineage == lineage
            yield (min(shared_length(slot.tokens, tokens), most) if is_kin else 0), slot

    def acquire(self, tokens: Sequence[int], most_reused: int, lineage: Lineage) -> Slot | None:
        """A slot with room for `tokens` and their longest cached prefix in it, or None for now."""
        budget, size = self._budget, self._cache.layout.bytes_for(len(tokens))
        with budget.lock:
            idle = [slot for slot in self._slots if not slot.busy]
            if not idle:
                return None
            budget.queue[self] = None  # A busy model must not starve one that asked earlier.
            if next(iter(budget.queue)) is not self or size > budget.spare:
                return None
            self.stop_waiting()
            shared, source = self.longest_prefix(tokens, most_reused, lineage)
            slot = min(idle, key=lambda slot: (bool(slot.tokens), slot.last_used))
            disposable = len(source.tokens) - shared <= min(_DISPOSABLE_TAIL, shared)
            left_for_source = self._cache.layout.tokens_in(budget.spare - size)
            if not source.busy:
                if disposable or left_for_source < shared:
                    slot = source
                elif slot is not source:
                    source.trim(left_for_source)
            self._fill(slot, source, shared, len(tokens))
            slot.lineage = lineage
            return slot

    def grow(self, slot: Slot, tokens: int) -> bool:
        return self._budget.grow(slot, tokens)

    def release(self, slot: Slot) -> None:
        with self._budget.lock:
            slot.busy, slot.last_used = False, next(_clock)
            slot.trim(len(slot.tokens) if self.reusable else 0)

    def stop_waiting(self) -> None:
        with self._budget.lock:
            self._budget.queue.pop(self, None)

    def close(self) -> None:
        with self._budget.lock:
            self.stop_waiting()
            for slot in self._slots:
                slot.trim(0)
                self._budget.slots.remove(slot)

    def _fill(self, slot: Slot, source: Slot, shared: int, room: int) -> None:
        prefix = source.tokens[:shared]
        slot.trim(shared if slot is source else 0)
        # While we make room, the source must not be what gives way.
        was_busy, source.busy = source.busy, True
        slot.busy = True
        try:
            self._budget.grow(slot, room)
            if slot is not source:
                self._cache.copy(source.index, slot.index, shared)
                slot.tokens = prefix
        finally:  # A GPU may run out of memory here.
            source.busy, slot.busy = was_busy, False
        slot.busy = True
