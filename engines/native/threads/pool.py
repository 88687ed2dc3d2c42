"""The one pool of helper threads, which all loaded models share."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import zip_longest

import numpy as np

from engines.native.compiler.jit import function_of
from engines.native.compiler.store import KernelStore
from engines.native.targets.target import Target
from engines.native.threads.loops import BELL, INSIDE, Assign, AwaitExit, Help, Lead
from engines.native.threads.tasks import COUNTERS, MOST_PHASES, NAP_SECONDS, NAPS
from engines.system.buffers import aligned
from engines.system.cores import default_threads
from engines.system.threads import after_fork
from engines.system.waiting import new_bell

_RECORD_FIELDS = 16  # Two cache lines, which CPUs fetch together.


class StepJob:
    """A step's stages, by the addresses of their records. It runs once at a time."""

    def __init__(self, stages: Sequence[int]) -> None:
        self.threads, self.stages = 1, len(stages)
        head = [0] * COUNTERS + [len(stages), *stages]
        self._at_start = np.array(head + [0] * (MOST_PHASES * len(stages)), np.int64)
        self._fields = aligned(len(self._at_start), np.int64)
        self.address: int = self._fields.ctypes.data

    def reset(self, threads: int) -> None:
        self._fields[:], self.threads = self._at_start, threads

    @property
    def idle_seconds(self) -> float:
        """How long its threads slept in the last run, waiting for each other."""
        return int(self._fields[NAPS]) * NAP_SECONDS


class _Helper:
    def __init__(self, run: Callable[[int], None]) -> None:
        self.job: StepJob | None = None
        self._fields = aligned(_RECORD_FIELDS, np.int64)
        self._fields[:] = 0
        self._fields[BELL] = new_bell()
        self.address: int = self._fields.ctypes.data
        # It enters the kernel at once, and never takes the GIL again.
        threading.Thread(target=run, args=[self.address], name="kernel", daemon=True).start()

    def is_inside(self, job: StepJob) -> bool:
        return bool(self._fields[INSIDE] == job.address)


class Pool:
    """Each caller works on its own job. Helpers are dealt out evenly, as jobs come and go."""

    def __init__(self, cores: int, target: Target, store: KernelStore | None = None) -> None:
        self._cores = cores
        self._helpers: list[_Helper] = []
        self._jobs: list[StepJob] = []
        self._dealing = threading.Lock()
        function = partial(function_of, target=target, store=store)
        self._lead, self._help = function(Lead()), function(Help())
        self._assign, self._await_exit = function(Assign(), is_brief=True), function(AwaitExit())

    def run(self, job: StepJob, threads: int) -> None:
        job.reset(threads)
        try:
            with self._dealing:
                self._jobs.append(job)
                self._deal()
            self._lead(job.address)
        finally:
            with self._dealing:
                self._jobs.remove(job)
                self._deal()
            for helper in self._helpers:
                if helper.is_inside(job):  # Rarely: the system has paused it.
                    self._await_exit(helper.address, job.address)

    def _deal(self) -> None:
        wanted = shares([job.threads for job in self._jobs], self._cores)
        with suppress(RuntimeError):  # Where no thread can start, jobs go on with fewer.
            while len(self._helpers) < len(wanted):
                self._helpers.append(_Helper(self._help))
        for helper, index in zip_longest(self._helpers, wanted[: len(self._helpers)]):
            job = None if index is None else self._jobs[index]
            if job is not helper.job:
                helper.job = job
                self._assign(helper.address, job.address if job else 0)


def shares(threads: Sequence[int], cores: int) -> list[int]:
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
