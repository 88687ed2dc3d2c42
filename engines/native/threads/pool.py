"""The one pool of helper threads, which all loaded models share."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.jit import function_of
from engines.native.compiler.store import KernelStore
from engines.native.targets.target import Target
from engines.native.threads.job import APART, StepJob
from engines.native.threads.trace import Trace
from engines.native.threads.workers import BELL, INSIDE, Assign, AwaitExit, Help, Lead
from engines.system.buffers import mapped
from engines.system.cores import default_threads
from engines.system.threads import after_fork
from engines.system.waiting import new_bell

_MOST_HELPERS = 1023


class Pool:
    """Each caller works on its own job. Helpers are dealt out evenly, as jobs come and go."""

    def __init__(self, cores: int, target: Target, store: KernelStore | None = None) -> None:
        self.trace: Trace | None = None
        self._cores, self._helpers = cores, 0
        self._table = mapped(8 * APART * (_MOST_HELPERS + 1)).view(np.int64).reshape(-1, APART)
        self._address: int = self._table.ctypes.data
        self._jobs: dict[int, int] = {}
        """By each one's address, the threads that it wants."""
        self._dealing = threading.Lock()
        function = partial(function_of, target=target, store=store)
        self._lead, self._help = function(Lead()), function(Help())
        self._assign, self._await_exit = function(Assign(), is_brief=True), function(AwaitExit())

    def run(self, job: StepJob, threads: int, meanwhile: Callable[[], None] | None = None) -> None:
        """The helpers begin at once, and the caller joins them after `meanwhile`."""
        if trace := self.trace:
            threads = min(threads, trace.threads)
        job.make_room(threads)
        try:
            with self._dealing:
                self._jobs[job.address] = threads
                self._start_helpers()
                deal = self._deal()
                job.reset(1 + deal.helpers[job.address], trace.address if trace else 0)
                self._assign(self._address, deal.address)
            if meanwhile:
                meanwhile()
            self._lead(job.address)
        finally:
            with self._dealing:
                del self._jobs[job.address]
                deal = self._deal()
                self._assign(self._address, deal.address)
            if job.address in self._table[1 : self._helpers + 1, INSIDE].tolist():
                self._await_exit(self._address, job.address)  # Rarely: one sleeps, or is paused.
        if trace:
            trace.tasks = job.tasks_done

    def _deal(self) -> "_Deal":
        return _dealt(tuple(self._jobs.items()), self._cores, self._helpers)

    def _start_helpers(self) -> None:
        wanted = min(len(shares(tuple(self._jobs.values()), self._cores)), _MOST_HELPERS)
        with suppress(RuntimeError):  # Where no thread can start, jobs go on with fewer.
            while self._helpers < wanted:
                row = self._table[self._helpers + 1]
                row[BELL] = row[BELL] or new_bell()
                threading.Thread(target=self._serve, args=[row], name="kernel", daemon=True).start()
                self._table[0, 0] = self._helpers = self._helpers + 1

    def _serve(self, row: NDArray[np.int64]) -> None:
        """It enters the kernel at once, and never takes the GIL again."""
        self._help(self._address, row.ctypes.data)


class _Deal(NamedTuple):
    places: NDArray[np.int64]
    """For each helper, its job and its range of tasks. A job's caller has the first."""
    address: int
    helpers: Counter[int]
    """Of each job."""


@lru_cache(64)
def _dealt(jobs: tuple[tuple[int, int], ...], cores: int, helpers: int) -> _Deal:
    """Remembered, so that a step's Python does not grow with the number of cores."""
    places, counts = np.zeros((helpers, 2), np.int64), Counter[int]()
    for place, index in zip(places, shares(tuple(n for _, n in jobs), cores), strict=False):
        counts[address := jobs[index][0]] += 1
        place[:] = address, counts[address]
    return _Deal(places, places.ctypes.data, counts)


@lru_cache(64)
def shares(threads: tuple[int, ...], cores: int) -> list[int]:
    """For each helper, which job it gets. A job's `threads` count its caller's."""
    most = max(threads, default=0)
    in_turns = [job for turn in range(1, most) for job, count in enumerate(threads) if turn < count]
    return in_turns[: max(0, max(cores, most) - len(threads))]


_POOLS: list[Pool] = []
_CREATING = threading.Lock()
after_fork(_POOLS.clear)


def shared_pool(target: Target, store: KernelStore | None = None) -> Pool:
    """Its own code is for the first target that asks."""
    with _CREATING:
        if not _POOLS:
            _POOLS.append(Pool(default_threads(), target, store))
        return _POOLS[0]
