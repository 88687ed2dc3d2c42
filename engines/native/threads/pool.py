"""The one pool of helper threads, which all loaded models share."""

import ctypes
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np

from engines.native.compiler.code import Kernel
from engines.native.compiler.jit import address_of
from engines.native.targets.host import host_targets
from engines.native.threads.loops import BELL, INSIDE, Assign, AwaitExit, Help, Lead
from engines.native.threads.tasks import COUNTERS
from engines.system.buffers import aligned
from engines.system.machine import default_threads

_RECORD_FIELDS = 16  # Two cache lines, which CPUs fetch together.


def _function(kernel: Kernel, *, is_brief: bool = False) -> Any:
    """A brief one keeps the GIL, which can take milliseconds to get back."""
    kind = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
    signature = kind(None, *[ctypes.c_int64] * len(kernel.PARAMETERS))
    return signature(address_of(kernel, host_targets()[0]))


class StepJob:
    """A step's stages, by the addresses of their records. It runs once at a time."""

    def __init__(self, stages: Sequence[int], threads: int) -> None:
        self.threads = threads
        self.fields = aligned(COUNTERS + 1 + len(stages), np.int64)
        self.fields[COUNTERS:] = [len(stages), *stages]
        self.address: int = self.fields.ctypes.data


class _Helper:
    def __init__(self) -> None:
        self.job: StepJob | None = None
        self._fields = aligned(_RECORD_FIELDS, np.int64)
        self._fields[:] = 0
        self._fields[BELL] = _new_bell()
        self.address: int = self._fields.ctypes.data
        # It enters the kernel at once, and never takes the GIL again.
        run = _function(Help())
        threading.Thread(target=run, args=[self.address], name="kernel", daemon=True).start()

    def is_inside(self, job: StepJob) -> bool:
        return bool(self._fields[INSIDE] == job.address)


def _new_bell() -> int:
    api, lock = ctypes.pythonapi, ctypes.c_void_p
    bell: int = ctypes.PYFUNCTYPE(lock)(("PyThread_allocate_lock", api))()
    ctypes.PYFUNCTYPE(ctypes.c_int, lock, ctypes.c_int)(("PyThread_acquire_lock", api))(bell, 1)
    return bell


class Pool:
    """Each caller works on its own job. Helpers are dealt out evenly, as jobs come and go."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._helpers: list[_Helper] = []
        self._jobs: list[StepJob] = []
        self._dealing = threading.Lock()
        self._lead = _function(Lead())
        self._assign = _function(Assign(), is_brief=True)
        self._await_exit = _function(AwaitExit())

    def run(self, job: StepJob) -> None:
        job.fields[:COUNTERS] = 0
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
                self._helpers.append(_Helper())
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


def shared_pool() -> Pool:
    with _CREATING:
        if not _POOLS:
            _POOLS.append(Pool(default_threads()))
        return _POOLS[0]
