"""When each task of a step began and ended, for a profile."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import I64, Value
from engines.system.buffers import mapped

ENTRY = np.dtype([(name, np.int64) for name in ("stage", "phase", "task", "began", "ended")])
_MOST_TASKS = 2**21


def ticks(code: Code) -> Value:
    """Of a clock that all cores share, and whose rate is steady."""
    return code.external("llvm.readcyclecounter", I64)


@dataclass(frozen=True)
class LogTask(Kernel):
    """A log is its number of entries, and then those."""

    PARAMETERS = {"log": I64, "stage": None, "phase": None, "task": None, "began": None}

    def emit(self, code: Code) -> None:
        log, values = code.arrays["log"], [*code.integers.values(), ticks(code)]
        with code.when((number := log.atomic("add", 0, 1)) < _MOST_TASKS):
            for field, value in enumerate(values):
                log[number * len(values) + field + 1] = value


class Trace:
    """While a pool has one, it logs every task, and gives a job no more than these `threads`."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._log = mapped(8 + _MOST_TASKS * ENTRY.itemsize).view(np.int64)
        self.address: int = self._log.ctypes.data

    def take(self) -> NDArray[np.void]:
        """The entries since the last call."""
        count, self._log[0] = self._log[0], 0
        return self._log[1:].view(ENTRY)[:count].copy()
