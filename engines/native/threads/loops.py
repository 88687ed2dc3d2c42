"""What the pool's threads run. None of it is Python.

A job is its counters, the number of its stages, the address of each stage's record, and then each
stage's draws. A record begins with the function that takes it.
"""

from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import I32, I64, VOID, Array
from engines.native.threads.tasks import COUNTERS, MOST_PHASES, Tasks, wait_while

# A helper's record.
ASSIGNMENT, INSIDE, ASLEEP, BELL = range(4)


def _work(job: Array, assignment: Array) -> Tasks:
    code, tasks = job.code, Tasks.join(job, assignment)
    with code.loop(0, job[COUNTERS]) as index:
        record = job[index + COUNTERS + 1].pointer(I64)
        tasks.begin_stage(job + (job[COUNTERS] + index * MOST_PHASES + COUNTERS + 1))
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
