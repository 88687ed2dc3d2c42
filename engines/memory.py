"""Accounts for what loaded models take of a device's memory."""

import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from engines.cache.budget import CacheBudget
from engines.errors import InsufficientMemoryError, OverloadedError
from engines.system.memory import available_memory, return_freed_memory, trim_heap

_CACHE_SHARE_OF_FREE_MEMORY = 0.25


@dataclass(frozen=True)
class Device:
    name: str
    available: Callable[[], int]
    reclaim: Callable[[], None]
    """Gives back what an unloaded model left behind."""


HOST = Device("cpu", available_memory, return_freed_memory)


@dataclass(frozen=True, eq=False)
class Footprint:
    weights: int
    """With what a step works in."""
    cache: int
    """For one sequence of the full context."""

    @property
    def total(self) -> int:
        return self.weights + self.cache


class MemoryPool:
    """One device's models. Their caches share whatever the weights leave, up to `cache_limit`."""

    def __init__(self, device: Device, limit: int | None, cache_limit: int | None) -> None:
        self.device = device
        self._limit = limit
        self.cache_limit = cache_limit or int(device.available() * _CACHE_SHARE_OF_FREE_MEMORY)
        self.cache = CacheBudget(self.cache_limit)
        self.held: frozenset[Footprint] = frozenset()
        self._cache_share = self.cache_limit
        self._lending = threading.Lock()
        self._left_by_loan = sys.maxsize

    def room(self) -> int:
        """The bytes that models may take in all, what they hold now included."""
        room = self.device.available() + _weights(self.held) + self.cache.used
        return min(room, self._limit or room)

    def need(self, models: Collection[Footprint]) -> int:
        return _weights(models) + min(self.cache_limit, sum(model.cache for model in models))

    def fits(self, *models: Footprint) -> bool:
        return self.need(models) <= self.room()

    def hold(self, model: Footprint) -> None:
        """Call it before the weights are loaded, so that the caches make way."""
        room = self.room()
        self.held |= {model}
        self._share(room)

    def release(self, model: Footprint) -> None:
        """Call it after the weights are freed."""
        self.held -= {model}
        self._share(self.room())

    @contextmanager
    def lend(self, size: int) -> Iterator[None]:
        """For brief work on a thread, one at a time. Idle cache makes way, and nothing else."""
        with self._lending:
            left = self.room() - _weights(self.held) - size
            if left < 0:
                raise InsufficientMemoryError(f"it needs {-left} bytes more than there are")
            with self.cache.lock:
                if left < self.cache.size - self.cache.spare:
                    raise OverloadedError("Running requests hold the memory. Try again soon.")
                self._leave_to_cache(left)
            try:
                yield
            finally:
                trim_heap()
                self._leave_to_cache(sys.maxsize)

    def _leave_to_cache(self, size: int) -> None:
        with self.cache.lock:
            self._left_by_loan = size
            self.cache.resize(min(self._cache_share, size))

    def _share(self, room: int) -> None:
        longest = max((model.cache for model in self.held), default=0)
        with self.cache.lock:
            self._cache_share = max(longest, min(self.cache_limit, room - _weights(self.held)))
            self._leave_to_cache(self._left_by_loan)


class Memory:
    """A pool for each device in use. `limit` and `cache_limit` apply to each."""

    def __init__(self, limit: int | None = None, cache_limit: int | None = None) -> None:
        self._limits = limit, cache_limit
        self._pools: dict[str, MemoryPool] = {}
        self.host = self.pool(HOST)

    def pool(self, device: Device) -> MemoryPool:
        if device.name not in self._pools:
            self._pools.setdefault(device.name, MemoryPool(device, *self._limits))
        return self._pools[device.name]


def _weights(models: Iterable[Footprint]) -> int:
    return sum(model.weights for model in models)
