"""When each task of a step began and ended, for a profile."""

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code
from engines.native.compiler.values import I64, Value
from engines.system.buffers import mapped

_FIELDS = ("stage", "phase", "began", "ended")
_MOST_TASKS = 2**21


def ticks(code: Code) -> Value:
    """Of a clock that all cores share, and whose rate is steady."""
    return code.external("llvm.readcyclecounter", I64)


def log_beginning(log: Value, task: Value, stage: Value, phase: Value) -> None:
    """`log` is the address of a `Trace`, or 0."""
    with log.code.when((log > 0) & (task < _MOST_TASKS)):
        entry = log.pointer(I64) + task * len(_FIELDS)
        entry[_FIELDS.index("stage")], entry[_FIELDS.index("phase")] = stage, phase
        entry[_FIELDS.index("began")] = ticks(log.code)


def log_end(log: Value, task: Value) -> None:
    with log.code.when((log > 0) & (task < _MOST_TASKS)):
        log.pointer(I64)[task * len(_FIELDS) + _FIELDS.index("ended")] = ticks(log.code)


class Trace:
    """While a pool has one, it logs every task, and gives a job no more than these `threads`."""

    def __init__(self, threads: int) -> None:
        self.threads, self.tasks = threads, 0
        entry = np.dtype([(name, np.int64) for name in _FIELDS])
        self._log = mapped(_MOST_TASKS * entry.itemsize).view(entry)
        self.address: int = self._log.ctypes.data

    def last_job(self) -> NDArray[np.void]:
        """Its tasks, in order."""
        return self._log[: self.tasks].copy()
