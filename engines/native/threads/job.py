"""What the threads of a step share: its stages, and the counters of its progress."""

from collections.abc import Sequence

import numpy as np

from engines.system.buffers import LINE, aligned

APART = 2 * LINE // 8
"""Counters lie that many integers apart: CPUs fetch two cache lines together."""
STAGES, RECORDS, RANGES, TRACE = range(4)
"""A job's first fields, which no thread writes. A stage's record begins with its function."""
DONE, NAPS = APART, 2 * APART
CLAIMS, SUMS, RANGE_FIELDS = 3 * APART, 4 * APART, 2 * APART
"""Each range of tasks has a counter of both kinds."""
NAP_SECONDS = 1e-4
"""With the slack that the system adds to what is asked for."""


class StepJob:
    """A step's stages, by the addresses of their records. It runs once at a time."""

    def __init__(self, stages: Sequence[int]) -> None:
        self.threads, self.stages = 1, len(stages)
        self._records = np.array(stages, np.int64)
        self._allocate()

    def make_room(self, threads: int) -> None:
        """It may move, so no thread may be at work on it."""
        self.threads = threads
        if threads > self._most_threads:
            self._allocate()

    def reset(self, ranges: int, trace: int) -> None:
        fields = self._fields
        fields[DONE::APART], fields[RANGES], fields[TRACE] = 0, ranges, trace

    @property
    def tasks_done(self) -> int:
        return int(self._fields[DONE])

    @property
    def idle_seconds(self) -> float:
        """How long its threads slept in the last run, waiting for each other."""
        return int(self._fields[NAPS]) * NAP_SECONDS

    def _allocate(self) -> None:
        self._most_threads = self.threads
        self._fields = aligned(SUMS + (self.threads + 1) * RANGE_FIELDS, np.int64)
        self._fields[STAGES], self._fields[RECORDS] = self.stages, self._records.ctypes.data
        self.address: int = self._fields.ctypes.data
