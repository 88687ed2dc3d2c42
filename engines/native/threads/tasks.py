"""Shares a step among threads, with no barrier that all of them must reach.

A step is a fixed series of phases. A thread waits until the phases before one are done, and only
then draws its tasks. So one that waits holds nothing, and may sleep, join late or leave.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engines.native.compiler.code import Code
from engines.native.compiler.values import I32, I64, Array, Operand, Value, Variable
from engines.native.threads.trace import LogTask, ticks
from engines.system.waiting import NAP_TAKES_TIME

COUNTERS = 32
"""A job begins with that many zeros."""
MOST_PHASES = 64
"""Of a stage. Each counts its draws in a zero of its own."""
NAPS, _DONE = 0, 16  # Each in a cache line of its own.
TRACE = 8
NAP_SECONDS = 1e-4
"""With the slack that the system adds to what is asked for."""
_JOB, _ASSIGNMENT, _HAS_LEFT, _PHASE_START, _DRAWS, _STAGE, _TRACE = range(7)


def wait_while(code: Code, condition: Callable[[], Value], naps: Array | None = None) -> None:
    """After a short spin, the core is left to others: maybe to the thread that is waited for."""
    spins = Variable(code.value(0))
    with code.repeat_while(condition):
        code.target.pause(code)
        spins.value += 1
        with code.when(spins.value > code.target.spins):
            code.external("tokenmill_nap", I32, code.constant(int(NAP_SECONDS / 2 * 1e6), I32))
            if not NAP_TAKES_TIME:
                spins.value = code.value(0)
            if naps is not None:
                naps.atomic("add", 0, 1)


class Tasks:
    """One thread's way through a step. Its `cursor` is handed from stage to stage."""

    def __init__(self, cursor: Array) -> None:
        self.cursor = cursor
        self._counters = cursor[_JOB].pointer(I64)
        self._phases = iter(range(MOST_PHASES))

    @classmethod
    def join(cls, job: Array, assignment: Array) -> "Tasks":
        """The thread draws tasks for as long as `assignment` holds the job's address."""
        cursor = job.code.stack(I64, 7)
        cursor[_JOB], cursor[_ASSIGNMENT] = job.address, assignment.address
        cursor[_HAS_LEFT] = cursor[_PHASE_START] = 0
        cursor[_TRACE] = job[TRACE]
        return cls(cursor)

    def begin_stage(self, number: Value, draws: Array) -> None:
        self.cursor[_STAGE], self.cursor[_DRAWS] = number, draws.address

    @contextmanager
    def phase(self, count: Operand) -> Iterator[Value]:
        """The body runs for those of the tasks from 0 to `count` that this thread draws."""
        cursor, code = self.cursor, self.cursor.code
        phase, task, began = next(self._phases), Variable(code.value(0)), Variable(code.value(0))
        draws = cursor[_DRAWS].pointer(I64) + phase

        def has_drawn() -> Value:
            task.value = code.value(count)
            with code.when(self._is_assigned()):
                task.value = draws.atomic("add", 0, 1)
            return task.value < count

        self.wait()
        with code.repeat_while(has_drawn):
            with code.when(cursor[_TRACE] > 0):
                began.value = ticks(code)
            yield task.value
            with code.when(cursor[_TRACE] > 0):
                code.call(
                    LogTask(), log=cursor[_TRACE], stage=cursor[_STAGE], phase=phase,
                    task=task.value, began=began.value,
                )  # fmt: skip
            self._counters.atomic("add", _DONE, 1)
        cursor[_PHASE_START] += count

    def wait(self) -> None:
        """Until all phases so far are done, or the thread is called away."""
        start, counters = self.cursor[_PHASE_START], self._counters
        wait_while(
            self.cursor.code,
            lambda: (counters.atomic_load(_DONE) < start) & self._is_assigned(),
            counters + NAPS,
        )

    def wait_for(self, flag: Array) -> None:
        """Until the job's caller has set it, which it must do before it joins."""
        wait_while(self.cursor.code, lambda: flag.atomic_load(0).equals(0) & self._is_assigned())

    def _is_assigned(self) -> Value:
        """Once it is not, it stays so for this step: the thread may have skipped a wait."""
        cursor = self.cursor
        assigned = cursor[_ASSIGNMENT].pointer(I64).atomic_load(0)
        with cursor.code.when(assigned != cursor[_JOB]):
            cursor[_HAS_LEFT] = 1
        return cursor[_HAS_LEFT].equals(0)
