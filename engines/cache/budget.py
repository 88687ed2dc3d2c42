"""The memory that all loaded models' caches share."""

import itertools
import threading
from typing import Protocol

CLOCK = itertools.count()
"""Orders the uses of all cached prefixes."""


class Tenant(Protocol):
    """One model's cache."""

    @property
    def used(self) -> int: ...

    @property
    def busy(self) -> int:
        """The part of `used` that running requests need."""

    def oldest_use(self) -> int | None:
        """Of what would give way first. None if nothing can."""

    def give_way(self, excess: int) -> None:
        """Frees that one thing, or no more of it than `excess` bytes call for."""


class CacheBudget:
    """What is idle gives way, the least recently used first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.most_idle: int | None = None
        """Bytes that are kept beyond the most that running requests have needed."""
        self._peak = 0
        self.lock = threading.RLock()
        self.tenants: list[Tenant] = []
        self.queue: dict[Tenant, None] = {}
        """Those that are waiting for memory, in the order of their asking."""

    @property
    def used(self) -> int:
        return sum(tenant.used for tenant in self.tenants)

    @property
    def spare(self) -> int:
        """What running requests leave."""
        return self.size - sum(tenant.busy for tenant in self.tenants)

    def admits(self, tenant: Tenant, size: int) -> bool:
        """If not, it keeps its place: a busy model must not starve one that asked earlier."""
        self.queue[tenant] = None
        if next(iter(self.queue)) is not tenant or size > self.spare:
            return False
        del self.queue[tenant]
        return True

    def resize(self, size: int) -> None:
        """What is idle gives way at once, and running requests when they next grow."""
        with self.lock:
            self.size = size
            self.evict()

    def evict(self) -> None:
        kept = self.size
        if self.most_idle is not None:
            self._peak = max(self._peak, self.size - self.spare)
            kept = min(kept, self._peak + self.most_idle)
        while (excess := self.used - kept) > 0:
            uses = {t: use for t in self.tenants if (use := t.oldest_use()) is not None}
            if not uses:
                return
            min(uses, key=uses.__getitem__).give_way(excess)
