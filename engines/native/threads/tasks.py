"""Shares a step among threads, with no barrier that all must reach, and no counter that all write.

A step is a fixed series of phases. A thread waits until the phases before one are done, and only
then draws its tasks. So one that waits holds nothing, and may sleep, join late or leave.

A phase's tasks are cut into a range for each thread. A thread begins with its own, and then steals
from the others in turn. Tasks are numbered through the whole step, so a range's counter of claims
only grows, and no phase has to reset it. Finished tasks are added up in a tree.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count as numbers

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import I32, I64, Array, Operand, Value, Variable
from engines.native.threads import job as fields
from engines.native.threads.trace import log_beginning, log_end
from engines.system.waiting import NAP_TAKES_TIME

BRANCHES = 4
"""Of the tree."""
_MOST_PATIENCE = 16

# A cursor: where one thread is in a step.
_CURSOR_FIELDS = 10
_JOB, _ASSIGNMENT, _HAS_LEFT, _OWN_RANGE, _STAGE, _START, _END, _VISITED, _TASK, _FINISHED = range(
    _CURSOR_FIELDS
)


def wait_while(
    code: Code, condition: Callable[[], Value], patience: Operand = 1, naps: Array | None = None
) -> None:
    """After a short spin, the core is left to others: maybe to the thread that is waited for."""
    spins = Variable(code.value(0))
    with code.repeat_while(condition):
        code.target.pause(code)
        spins.value += 1
        with code.when(spins.value > patience * code.target.schedule.spins):
            microseconds = code.constant(int(fields.NAP_SECONDS / 2 * 1e6), I32)
            code.external("tokenmill_nap", I32, microseconds)
            if not NAP_TAKES_TIME:
                spins.value = code.value(0)
            if naps is not None:
                naps.atomic("add", 0, 1)


class Tasks:
    """One thread's way through a step. Its `cursor` is handed from stage to stage."""

    def __init__(self, cursor: Array) -> None:
        self.cursor, self._job = cursor, cursor[_JOB].pointer(I64)
        self._phases = numbers()

    @classmethod
    def join(cls, job: Array, assignment: Array, own_range: Operand) -> "Tasks":
        """The thread draws tasks for as long as `assignment` holds the job's address."""
        cursor = job.code.stack(I64, _CURSOR_FIELDS)
        cursor[_JOB], cursor[_ASSIGNMENT] = job.address, assignment.address
        cursor[_OWN_RANGE], cursor[_TASK] = own_range, -1
        cursor[_HAS_LEFT] = cursor[_END] = cursor[_FINISHED] = 0
        return cls(cursor)

    def begin_stage(self, number: Value) -> None:
        self.cursor[_STAGE] = number

    @contextmanager
    def phase(self, count: Operand) -> Iterator[Value]:
        """The body runs for those of the tasks from 0 to `count` that this thread draws.

        Neighbours mostly go to one thread, in order. All threads must give the same `count`.
        """
        cursor, phase = self.cursor, next(self._phases)

        def has_drawn() -> Value:
            cursor.code.call(NextTask(), cursor=cursor, count=count, phase=phase)
            return cursor[_TASK] >= 0

        with cursor.code.repeat_while(has_drawn):
            yield cursor[_TASK] - cursor[_START]

    def wait(self) -> None:
        """Until all phases so far are done, or the thread is called away."""
        # The more threads, the shorter a phase, and the more of the next one a nap would miss.
        patience = self._job[fields.RANGES].ceil_div(2).minimum(_MOST_PATIENCE)
        wait_while(self.cursor.code, self.is_needed, patience, self._job + fields.NAPS)

    def wait_for(self, flag: Array) -> None:
        """Until the job's caller has set it, which it must do before it joins."""
        wait_while(self.cursor.code, lambda: flag.atomic_load(0).equals(0) & self._is_assigned())

    def is_needed(self) -> Value:
        """Whether the phases so far are unfinished, and the thread is still at work on them."""
        return (self._job.atomic_load(fields.DONE) < self.cursor[_END]) & self._is_assigned()

    def _is_assigned(self) -> Value:
        """Once it is not, it stays so for this step: the thread may have skipped a wait."""
        cursor = self.cursor
        assigned = cursor[_ASSIGNMENT].pointer(I64).atomic_load(0)
        with cursor.code.when(assigned != cursor[_JOB]):
            cursor[_HAS_LEFT] = 1
        return cursor[_HAS_LEFT].equals(0)


@dataclass(frozen=True)
class NextTask(Kernel):
    """Ends the cursor's task and gives it another, or -1. After that, it begins the next phase."""

    PARAMETERS = {"cursor": I64, "count": None, "phase": None}

    def emit(self, code: Code) -> None:
        cursor = code.arrays["cursor"]
        tasks, job = Tasks(cursor), cursor[_JOB].pointer(I64)
        ranges, trace = job[fields.RANGES], job[fields.TRACE]
        with code.when(cursor[_TASK] < 0):
            tasks.wait()
            cursor[_START], cursor[_VISITED] = cursor[_END], 0
            cursor[_END] += code.integers["count"]
        with code.when(cursor[_TASK] >= 0):
            log_end(trace, cursor[_TASK])
            cursor[_FINISHED] += 1
            cursor[_TASK] = -1
        with code.repeat_while(lambda: (cursor[_TASK] < 0) & (cursor[_VISITED] < ranges)):
            visited, is_needed = (cursor[_OWN_RANGE] + cursor[_VISITED]) % ranges, tasks.is_needed()
            is_empty = Variable(code.value(1))
            first, end = (self._first_of(job, visited + n) + cursor[_START] for n in (0, 1))
            with code.when(is_needed & (first < end)):
                claims = job + (visited * fields.RANGE_FIELDS + fields.CLAIMS)
                task = (seen := claims.atomic_load(0)).maximum(first)
                with code.when(task < end):
                    is_empty.value = code.value(0)
                    cursor[_TASK] = claims.compare_and_swap(0, seen, task + 1).select(task, -1)
            with code.when(is_empty.value > 0):
                self._report(job, visited)
                cursor[_VISITED] = is_needed.select(cursor[_VISITED] + 1, ranges)
                code.target.pause(code)  # So thieves reach a range one by one, and after its owner.
        with code.when(cursor[_TASK] >= 0):
            log_beginning(trace, cursor[_TASK], cursor[_STAGE], code.integers["phase"])

    def _first_of(self, job: Array, number: Value) -> Value:
        """A range's first task, within the phase."""
        ranges = job[fields.RANGES]
        return (number.minimum(ranges) * job.code.integers["count"]).ceil_div(ranges)

    def _report(self, job: Array, visited: Value) -> None:
        """Whoever completes a node's sum takes that to its parent, and at last ends the phase."""
        code, cursor = job.code, job.code.arrays["cursor"]
        part, span = Variable(cursor[_FINISHED]), Variable(code.value(1))
        cursor[_FINISHED] = 0
        with code.repeat_while(lambda: (part.value > 0) & (part.value < code.integers["count"])):
            first = visited - visited % (wider := span.value * BRANCHES)
            whole = self._first_of(job, first + wider) - self._first_of(job, first)
            with code.when(part.value < whole):
                # No two nodes have the same second child, whatever their levels.
                total = job + ((first + span.value) * fields.RANGE_FIELDS + fields.SUMS)
                is_last = (total.atomic("add", 0, part.value) + part.value).equals(whole)
                part.value = is_last.select(whole, 0)
                with code.when(is_last):
                    total[0] = 0
            span.value = wider
        with code.when(part.value > 0):
            job.atomic("xchg", fields.DONE, cursor[_END])
