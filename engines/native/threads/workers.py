"""What the pool's threads run. It is all compiled, so helpers need no GIL but for experts on disk.

The pool's table has a row for each helper, after one that holds their number.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import I32, I64, VOID, Array, Operand, Value, Variable
from engines.native.threads.job import APART, RECORDS, STAGES
from engines.native.threads.tasks import Tasks, wait_while

ASSIGNMENT, OWN_RANGE, INSIDE, ASLEEP, BELL = range(5)
"""A helper's row."""
_WOKEN_BY_EACH = 4
# In short spins, to outlast the Python between two steps. With few cores, others need them then.
_LINGERING_A_THREAD, _MOST_LINGERING = 4, 32


def _work(job: Array, assignment: Array, own_range: Operand) -> Tasks:
    code, tasks = job.code, Tasks.join(job, assignment, own_range)
    with code.loop(0, job[STAGES]) as index:
        record = job[RECORDS].pointer(I64)[index].pointer(I64)
        tasks.begin_stage(index)
        code.call_address(record[0], tasks.cursor, record)
    return tasks


@contextmanager
def _each_helper(table: Array) -> Iterator[tuple[Value, Array]]:
    with table.code.loop(0, table.atomic_load(0)) as index:
        yield index, table + (index + 1) * APART


def _wake_some(table: Array) -> None:
    """Of those that sleep though they have a job. Each of them does the same."""
    code, woken = table.code, Variable(table.code.value(0))
    with _each_helper(table) as (_, helper), code.when(woken.value < _WOKEN_BY_EACH):
        is_wanted = (helper.atomic_load(ASSIGNMENT) > 0) & (helper.atomic_load(ASLEEP) > 0)
        with code.when(is_wanted), code.when(helper.atomic("xchg", ASLEEP, 0) > 0):
            code.external("tokenmill_ring_bell", VOID, helper[BELL])
            woken.value += 1


@dataclass(frozen=True)
class Lead(Kernel):
    """Works on a job until all of it is done, with helpers or without."""

    PARAMETERS = {"job": I64}

    def emit(self, code: Code) -> None:
        assignment = code.stack(I64, 1)
        assignment[0] = code.arrays["job"].address
        _work(code.arrays["job"], assignment, 0).wait()


@dataclass(frozen=True)
class Help(Kernel):
    """Works on whatever job it is assigned, and sleeps while it has none. It never returns."""

    PARAMETERS = {"table": I64, "helper": I64}

    def emit(self, code: Code) -> None:
        helper = code.arrays["helper"]
        with code.repeat_while(lambda: code.value(1) > 0):
            threads = code.arrays["table"].atomic_load(0) + 1
            lingering = (threads * _LINGERING_A_THREAD).minimum(_MOST_LINGERING)
            spins = Variable(lingering * code.target.schedule.spins)
            with code.repeat_while(
                lambda: helper.atomic_load(ASSIGNMENT).equals(0) & (spins.value > 0)
            ):
                code.target.pause(code)
                spins.value -= 1
            job = helper.atomic_load(ASSIGNMENT)
            with code.when(job.equals(0)):
                self._sleep(helper)
            with code.when(job > 0):
                helper.atomic("xchg", INSIDE, job)
                # If it is still assigned, its leader has yet to look for helpers inside.
                with code.when(helper.atomic_load(ASSIGNMENT).equals(job)):
                    _work(job.pointer(I64), helper + ASSIGNMENT, helper.atomic_load(OWN_RANGE))
                    helper.compare_and_swap(ASSIGNMENT, job, 0)
                helper.atomic("xchg", INSIDE, 0)

    def _sleep(self, helper: Array) -> None:
        """Whoever else clears ASLEEP rings the bell, and each ring is waited for."""
        code = helper.code
        helper.atomic("xchg", ASLEEP, 1)
        stays_awake = Variable(code.value(0))
        with code.when(helper.atomic_load(ASSIGNMENT) > 0):
            stays_awake.value = helper.atomic("xchg", ASLEEP, 0)
        with code.when(stays_awake.value.equals(0)):
            code.external("tokenmill_await_bell", I32, helper[BELL], code.constant(1, I32))
            _wake_some(code.arrays["table"])


@dataclass(frozen=True)
class Assign(Kernel):
    """`places` has a job, or 0, and a range for each helper. They change jobs between two tasks."""

    PARAMETERS = {"table": I64, "places": I64}

    def emit(self, code: Code) -> None:
        table, places = code.arrays["table"], code.arrays["places"]
        code.builder.fence("seq_cst")  # After the job's reset. Plain stores then overlap.
        with _each_helper(table) as (index, helper):
            helper[OWN_RANGE], helper[ASSIGNMENT] = places[2 * index + 1], places[2 * index]
        code.builder.fence("seq_cst")  # Before ASLEEP is read here, and INSIDE by the caller.
        _wake_some(table)


@dataclass(frozen=True)
class AwaitExit(Kernel):
    """For a job that is done and no longer assigned. Afterwards no helper reads any of it."""

    PARAMETERS = {"table": I64, "job": None}

    def emit(self, code: Code) -> None:
        with _each_helper(code.arrays["table"]) as (_, helper):
            wait_while(code, lambda: helper.atomic_load(INSIDE).equals(code.integers["job"]))
