"""Replays a phase's measured tasks on any number of threads, as `threads/tasks.py` deals them.

Efficiency is one thread's work, divided evenly, over the replayed time. So what a finer cut adds
counts as lost. Counters serve one thread at a time, at the costs below.

Memory has no limit here, all cores are as fast as the one that measured, and no thread sleeps.
It also leaves out moving activations between cores, counters inside a task, and the Python between
steps. Random weights spread tokens over experts more evenly than trained ones, which flatters
prompts. But each phase's first task is timed with its code out of the cache, which costs one
stream at q8 3 to 8 points.
"""

import heapq
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from engines.native.threads.tasks import BRANCHES

TRANSFER = 100e-9
"""Of a cache line between two cores. Graviton3 takes 46 ns and EPYC 7773X 115 ns, according to
https://github.com/nviennot/core-to-core-latency."""
LOCAL = 10e-9
"""An atomic operation on a line that the core still holds."""
PHASE = 1e-6
"""From a phase's end until the next one's threads have seen that, and have their first inputs."""


class _Replay:
    def __init__(self, tasks: Sequence[float], threads: int) -> None:
        self._tasks, self._threads = tasks, threads
        self._next = [*map(self._first_of, range(threads))]
        self._sums = Counter[Hashable]()
        self._lines: dict[Hashable, tuple[int, float]] = {}
        """For each counter, the last thread that took it, and until when."""
        self.now, self.is_done = PHASE, False

    def thread(self, own: int) -> Iterator[float]:
        """The times at which it touches a counter."""
        for turn in range(self._threads):
            visited, finished = (own + turn) % self._threads, 0
            while (task := self._next[visited]) < self._first_of(visited + 1):
                self._next[visited] += 1
                finished += 1
                yield self._written(visited, own) + self._tasks[task]
            yield from self._report(own, visited, finished) if finished else [self.now + TRANSFER]

    def _report(self, own: int, visited: int, part: int) -> Iterator[float]:
        span = 1
        while part < len(self._tasks):
            span *= BRANCHES
            first = visited - visited % span
            if part < (whole := self._first_of(first + span) - self._first_of(first)):
                self._sums[first, span] += part
                is_last = self._sums[first, span] == whole
                yield self._written((first, span), own)
                if not is_last:
                    return
            part = whole
        yield self.now + TRANSFER
        self.is_done = True

    def _first_of(self, number: int) -> int:
        return -(-min(number, self._threads) * len(self._tasks) // self._threads)

    def _written(self, counter: Hashable, own: int) -> float:
        """Threads take their turns on a counter."""
        holder, until = self._lines.get(counter, (None, 0))
        until = max(self.now, until) + (LOCAL if holder == own else TRANSFER)
        self._lines[counter] = own, until
        return until


def replayed(tasks: Sequence[float], threads: int) -> float:
    """The phase's seconds."""
    replay = _Replay(tasks, threads)
    events = [(PHASE, own, replay.thread(own)) for own in range(threads)]
    while not replay.is_done:
        replay.now, own, thread = heapq.heappop(events)
        if (then := next(thread, None)) is not None:
            heapq.heappush(events, (then, own, thread))
    return replay.now
