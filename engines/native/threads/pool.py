"""The one pool of helper threads, which all loaded models share.

What they run is all compiled. A job is its counters, the number of its stages, the address of each
stage's record, and then each stage's draws. A record begins with the function that takes it.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import function_of
from engines.native.compiler.store import KernelStore
from engines.native.compiler.values import I32, I64, VOID, Array
from engines.native.targets.target import Target
from engines.native.threads.tasks import (
    COUNTERS,
    MOST_PHASES,
    NAP_SECONDS,
    NAPS,
    TRACE,
    Tasks,
    wait_while,
)
from engines.native.threads.trace import Trace
from engines.system.buffers import aligned
from engines.system.cores import default_threads
from engines.system.threads import after_fork
from engines.system.waiting import new_bell

# A helper's record.
ASSIGNMENT, INSIDE, ASLEEP, BELL = range(4)

_RECORD_FIELDS = 16  # Two cache lines, which CPUs fetch together.


def _work(job: Array, assignment: Array) -> Tasks:
    code, tasks = job.code, Tasks.join(job, assignment)
    with code.loop(0, job[COUNTERS]) as index:
        record = job[index + COUNTERS + 1].pointer(I64)
        tasks.begin_stage(index, job + (job[COUNTERS] + index * MOST_PHASES + COUNTERS + 1))
        code.call_address(record[0], tasks.cursor, record)
    return tasks


@dataclass(frozen=True)
class Lead(Kernel):
    """Works on a job until all of it is done, with helpers or without."""

    PARAMETERS = {"job": I64}

    def emit(self, code: Code) -> None:
        assignment = code.stack(I64, 1)
        assignment[0] = code.arrays["job"].address
        _work(code.arrays["job"], assignment).wait()


@dataclass(frozen=True)
class Help(Kernel):
    """Works on whatever job it is assigned, and sleeps while it has none. It never returns."""

    PARAMETERS = {"helper": I64}

    def emit(self, code: Code) -> None:
        helper = code.arrays["helper"]
        with code.repeat_while(lambda: code.value(1) > 0):
            job = helper.atomic_load(ASSIGNMENT)
            with code.when(job.equals(0)):
                self._sleep(helper)
            with code.when(job > 0):
                helper.atomic("xchg", INSIDE, job)
                # If it is still assigned, its leader has yet to look for helpers inside.
                with code.when(helper.atomic_load(ASSIGNMENT).equals(job)):
                    _work(job.pointer(I64), helper + ASSIGNMENT)
                    helper.compare_and_swap(ASSIGNMENT, job, 0)
                helper.atomic("xchg", INSIDE, 0)

    def _sleep(self, helper: Array) -> None:
        """Whoever else clears ASLEEP rings the bell, and each ring is waited for."""
        code = helper.code
        helper.atomic("xchg", ASLEEP, 1)
        stays_awake = code.stack(I64, 1)
        stays_awake[0] = 0
        with code.when(helper.atomic_load(ASSIGNMENT) > 0):
            stays_awake[0] = helper.atomic("xchg", ASLEEP, 0)
        with code.when(stays_awake[0].equals(0)):
            code.external("tokenmill_await_bell", I32, helper[BELL], code.constant(1, I32))


@dataclass(frozen=True)
class Assign(Kernel):
    """A helper that is at work on another job leaves it after its present task."""

    PARAMETERS = {"helper": I64, "job": None}

    def emit(self, code: Code) -> None:
        helper, job = code.arrays["helper"], code.integers["job"]
        helper.atomic("xchg", ASSIGNMENT, job)
        with code.when(job > 0), code.when(helper.atomic("xchg", ASLEEP, 0) > 0):
            code.external("tokenmill_ring_bell", VOID, helper[BELL])
        code.builder.fence("seq_cst")  # The caller reads INSIDE next, with a plain load.


@dataclass(frozen=True)
class AwaitExit(Kernel):
    """For a job that is done and no longer assigned. Afterwards the helper reads none of it."""

    PARAMETERS = {"helper": I64, "job": None}

    def emit(self, code: Code) -> None:
        helper, job = code.arrays["helper"], code.integers["job"]
        wait_while(code, lambda: helper.atomic_load(INSIDE).equals(job))


class StepJob:
    """A step's stages, by the addresses of their records. It runs once at a time."""

    def __init__(self, stages: Sequence[int]) -> None:
        self.threads, self.stages = 1, len(stages)
        head = [0] * COUNTERS + [len(stages), *stages]
        self._at_start = np.array(head + [0] * (MOST_PHASES * len(stages)), np.int64)
        self._fields = aligned(len(self._at_start), np.int64)
        self.address: int = self._fields.ctypes.data

    def reset(self, threads: int, trace: Trace | None) -> None:
        self._fields[:], self.threads = self._at_start, threads
        if trace:
            self._fields[TRACE], self.threads = trace.address, min(threads, trace.threads)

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
        self.trace: Trace | None = None
        self._cores = cores
        self._helpers: list[_Helper] = []
        self._jobs: list[StepJob] = []
        self._dealing = threading.Lock()
        function = partial(function_of, target=target, store=store)
        self._lead, self._help = function(Lead()), function(Help())
        self._assign, self._await_exit = function(Assign(), is_brief=True), function(AwaitExit())

    def run(self, job: StepJob, threads: int, meanwhile: Callable[[], None] | None = None) -> None:
        """The helpers begin at once, and the caller joins them after `meanwhile`."""
        job.reset(threads, self.trace)
        try:
            with self._dealing:
                self._jobs.append(job)
                self._deal()
            if meanwhile:
                meanwhile()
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
