"""For caches that hold each slot in one piece. An idle slot keeps its text, to reuse or to copy."""

from engines.cache.budget import CLOCK, CacheBudget
from engines.cache.slots import Slot, SlotTable, Text, shared_length
from engines.types import KVCache

# A cached ending this short is not worth a second slot: the next turn overwrites it.
_DISPOSABLE_TAIL = 16


class WholeSlots(SlotTable):
    def __init__(self, cache: KVCache, budget: CacheBudget) -> None:
        self._cache = cache
        self._last_uses = [-1] * cache.slots
        super().__init__(cache, budget)

    def cached_length(self, text: Text) -> int:
        with self._budget.lock:
            return self._longest_prefix(text)[0]

    def acquire(self, text: Text) -> Slot | None:
        budget, size = self._budget, self._layout.bytes_for(len(text.tokens))
        with budget.lock:
            idle = [slot for slot in self._slots if not slot.busy]
            if not (idle and budget.admits(self, size)):
                return None
            shared, source = self._longest_prefix(text)
            slot = min(idle, key=lambda slot: (bool(slot.tokens), self._last_uses[slot.index]))
            disposable = len(source.tokens) - shared <= min(_DISPOSABLE_TAIL, shared)
            left_for_source = self._layout.tokens_in(budget.spare - size)
            if not source.busy:
                if disposable or left_for_source < shared:
                    slot = source
                elif slot is not source:
                    self._trim(source, left_for_source)
            self._fill(slot, source, shared, len(text.tokens))
            slot.lineage = text.lineage
            return slot

    def rewind(self, slot: Slot, length: int) -> None:
        if length < len(slot.tokens):
            del slot.tokens[self._cache.resumable(slot.index, length) :]

    def release(self, slot: Slot) -> None:
        with self._budget.lock:
            slot.busy, self._last_uses[slot.index] = False, next(CLOCK)
            self._trim(slot, len(slot.tokens) if self.reusable else 0)

    def oldest_use(self) -> int | None:
        idle = (slot for slot in self._slots if slot.size and not slot.busy)
        return min((self._last_uses[slot.index] for slot in idle), default=None)

    def give_way(self, excess: int) -> None:
        idle = (slot for slot in self._slots if slot.size and not slot.busy)
        slot = min(idle, key=lambda slot: self._last_uses[slot.index])
        self._trim(slot, self._layout.tokens_in(max(0, slot.size - excess)))

    def _longest_prefix(self, text: Text) -> tuple[int, Slot]:
        def shared(slot: Slot) -> int:
            is_kin = self.reusable and slot.lineage == text.lineage
            return min(shared_length(slot.tokens, text.tokens), text.most_reused) if is_kin else 0

        found = ((shared(slot), slot) for slot in self._slots)
        return max(found, key=lambda pair: (pair[0], not pair[1].busy, -len(pair[1].tokens)))

    def _trim(self, slot: Slot, length: int) -> None:
        self.rewind(slot, length)
        if (size := self._layout.bytes_for(len(slot.tokens))) < slot.size:
            slot.size = size
            self._cache.trim(slot.index, len(slot.tokens))

    def _fill(self, slot: Slot, source: Slot, shared: int, room: int) -> None:
        prefix = source.tokens[:shared]
        self._trim(slot, shared if slot is source else 0)
        # While we make room, the source must not be what gives way.
        was_busy, source.busy = source.busy, True
        slot.busy = True
        try:
            self.grow(slot, room)
            if slot is not source:
                self._cache.copy(source.index, slot.index, shared)
                slot.tokens = prefix
        finally:  # A GPU may run out of memory here.
            source.busy, slot.busy = was_busy, False
        slot.busy = True
