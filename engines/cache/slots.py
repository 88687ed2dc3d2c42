"""Which tokens each running sequence has in a cache, as the scheduler sees it."""

import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from engines.cache.budget import CacheBudget
from engines.types import KVCache, Span


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


class Lineage(NamedTuple):
    """Only texts of one lineage can share a prefix."""

    owner: str = ""
    is_long: bool = False


class Text(NamedTuple):
    """What asks for a slot."""

    tokens: Sequence[int]
    most_reused: int
    lineage: Lineage
    turn_ends: Collection[int] = ()
    """The tokens that end a turn."""


@dataclass(eq=False)
class Slot:
    """One sequence's place in a cache."""

    index: int
    tokens: list[int] = field(default_factory=list)
    lineage: Lineage = Lineage()  # noqa: RUF009
    size: int = 0
    """The bytes that count against the budget for it alone."""
    busy: bool = False


class SlotTable(ABC):
    """One model's slots, and the prefixes that finished sequences have left."""

    def __init__(self, cache: KVCache, budget: CacheBudget) -> None:
        self.reusable = cache.reusable
        self.longest_short_text = cache.longest_short_text
        self._layout = cache.layout
        self._budget = budget
        self._slots = [Slot(index) for index in range(cache.slots)]
        with budget.lock:
            budget.tenants = [*budget.tenants, self]

    @property
    def used(self) -> int:
        return sum(slot.size for slot in self._slots)

    @property
    def busy(self) -> int:
        return sum(slot.size for slot in self._slots if slot.busy)

    @property
    def idle(self) -> int:
        return sum(not slot.busy for slot in self._slots)

    @abstractmethod
    def cached_length(self, text: Text) -> int:
        """How many of its tokens a slot would start with."""

    @abstractmethod
    def acquire(self, text: Text) -> Slot | None:
        """A slot with room for the text and its longest cached prefix in it, or None for now."""

    @abstractmethod
    def rewind(self, slot: Slot, length: int) -> None:
        """To that length, or as far before it as the cache needs."""

    @abstractmethod
    def release(self, slot: Slot) -> None: ...

    @abstractmethod
    def oldest_use(self) -> int | None: ...

    @abstractmethod
    def give_way(self, excess: int) -> None: ...

    def record(self, slot: Slot, span: Span) -> None:
        """The span has run."""
        slot.tokens += span.tokens

    def discard(self, slot: Slot) -> None:
        """For a text that must not be reused."""
        self.rewind(slot, 0)

    def expect_branch(self, slot: Slot, position: int) -> None:  # noqa: B027  Most forget nothing.
        """Another text waits to go on from there."""

    def load_saved(self, text: Text) -> Callable[[], bool] | None:
        """Begins to bring its prefix from the disk. The result says whether that still goes on.

        None means: ask again when there is room.
        """
        return lambda: False

    def grow(self, slot: Slot, tokens: int) -> bool:
        """Make room for a busy slot to hold `tokens` positions, unless running requests fill it."""
        if (extra := self._own_bytes(slot, tokens) - slot.size) <= 0:
            return True
        with self._budget.lock:
            if extra > self._budget.spare:
                return False
            slot.size += extra
            self._budget.evict()
            return True

    def stop_waiting(self) -> None:
        if self in self._budget.queue:  # Only its own thread puts it there.
            with self._budget.lock:
                self._budget.queue.pop(self, None)

    def close(self) -> None:
        with self._budget.lock:
            self.stop_waiting()
            while self.oldest_use() is not None:
                self.give_way(self.used)
            self._budget.tenants = [t for t in self._budget.tenants if t is not self]

    def _own_bytes(self, slot: Slot, tokens: int) -> int:
        return self._layout.bytes_for(tokens)
