"""Shares a step among threads, with no barrier that all of them must reach.

A step is a fixed series of phases, whose tasks are numbered straight through. A thread draws the
next number, and waits only until the phases before it are done. So one can join late, or leave
between two tasks, and hold up nobody.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from engines.native.compiler.code import Code
from engines.native.compiler.values import I32, I64, Array, Operand, Value, Variable

COUNTERS = 32
"""A job begins with that many zeros."""
_DRAWN, _DONE = 0, 16  # Each in a cache line of its own.
_JOB, _ASSIGNMENT, _PHASE_START, _TASK = range(4)
_NO_TASK = 2**62
_SPINS_BEFORE_YIELDING = 200


def spin_while(code: Code, condition: Callable[[], Value]) -> None:
    spins = Variable(code.value(0))
    with code.repeat_while(condition):
        code.target.pause(code)
        spins.value += 1
        with code.when(spins.value > _SPINS_BEFORE_YIELDING):
            code.external("sched_yield", I32)


class Tasks:
    """One thread's way through a step. Its `cursor` is handed from stage to stage."""

    def __init__(self, cursor: Array) -> None:
        self.cursor = cursor
        self._counters = cursor[_JOB].pointer(I64)

    @classmethod
    def join(cls, job: Array, assignment: Array) -> "Tasks":
        """The thread draws tasks for as long as `assignment` holds the job's address."""
        cursor = job.code.stack(I64, 4)
        cursor[_JOB], cursor[_ASSIGNMENT], cursor[_PHASE_START] = job.address, assignment.address, 0
        tasks = cls(cursor)
        tasks._draw()
        return tasks

    @contextmanager
    def phase(self, count: Operand) -> Iterator[Value]:
        """The body runs for those of the tasks from 0 to `count` that this thread draws."""
        cursor = self.cursor
        start = cursor[_PHASE_START]
        with cursor.code.repeat_while(lambda: cursor[_TASK] < start + count):
            self.wait()
            yield cursor[_TASK] - start
            self._counters.atomic("add", _DONE, 1)
            self._draw()
        cursor[_PHASE_START] = start + count

    def wait(self) -> None:
        """Until all phases so far are done."""
        start = self.cursor[_PHASE_START]
        spin_while(self.cursor.code, lambda: self._counters.atomic_load(_DONE) < start)

    def _draw(self) -> None:
        cursor = self.cursor
        cursor[_TASK] = _NO_TASK
        assigned = cursor[_ASSIGNMENT].pointer(I64).atomic_load(0)
        with cursor.code.when(assigned.equals(cursor[_JOB])):
            cursor[_TASK] = self._counters.atomic("add", _DRAWN, 1)
