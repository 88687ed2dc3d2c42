"""Shares a step among threads, with no barrier that all of them must reach.

A step is a fixed series of phases, whose tasks are numbered straight through. A thread draws the
next number, and waits only until the phases before it are done. One that comes late, or that the
system has paused between tasks, holds up nobody.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from engines.native.code import I32, I64, VOID, Array, Code, Operand, Value, Variable

COUNTERS = 32
_DRAWN, _DONE = 0, 16  # Each in a cache line of its own.
_SPINS_BEFORE_YIELDING = 200


class Tasks:
    def __init__(self, code: Code, counters: Array) -> None:
        self._code, self._counters = code, counters
        self._start = Variable(code.value(0))
        self._mine = Variable(self._increment(_DRAWN))

    @contextmanager
    def phase(self, count: Operand) -> Iterator[Value]:
        """The body runs for those of the tasks from 0 to `count` that this thread draws."""
        end = self._start.value + count
        with self._code.repeat_while(lambda: self._mine.value < end):
            self.wait()
            yield self._mine.value - self._start.value
            self._increment(_DONE)
            self._mine.value = self._increment(_DRAWN)
        self._start.value = end

    def wait(self) -> None:
        """Until all phases so far are done."""
        code, spins = self._code, Variable(self._code.value(0))

        def is_early() -> Value:
            done = code.builder.load_atomic((self._counters + _DONE).raw, "acquire", 8, typ=I64)
            return Value(code, done) < self._start.value

        with code.repeat_while(is_early):
            code.call("llvm.x86.sse2.pause", VOID)
            spins.value += 1
            with code.when(spins.value > _SPINS_BEFORE_YIELDING):
                code.call("sched_yield", I32)

    def _increment(self, counter: int) -> Value:
        place = (self._counters + counter).raw
        return Value(self._code, self._code.builder.atomic_rmw("add", place, I64(1), "acq_rel"))
