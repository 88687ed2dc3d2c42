"""Compiles in other processes. A schema can take minutes or crash, and no thread can be stopped."""

import os
import pickle
import queue
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import IO, Any, TypeVar

import psutil

from constraints.errors import ConstraintError

T = TypeVar("T")

COMPILE_SECONDS = 5.0
"""Of processor time, so that a busy machine refuses nothing that an idle one takes."""
_WORKERS = 4
_KEPT = 1
_NICENESS = 5
_MEMORY_BYTES = 2**30


class Workers:
    def __init__(self) -> None:
        self._idle = queue.LifoQueue[subprocess.Popen[bytes]](_KEPT)
        self._places = threading.Semaphore(_WORKERS)

    def run(self, work: Callable[..., T], *arguments: Any, seconds: float = COMPILE_SECONDS) -> T:
        with self._places:
            worker = self._take()
            assert worker.stdin and worker.stdout
            try:
                _send((seconds, work, arguments), worker.stdin)
                outcome: T | ConstraintError = pickle.load(worker.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                worker.communicate()
                late = worker.returncode == -signal.SIGPROF
                why = (
                    f"takes over {seconds:g} s to compile (max_compile_time)"
                    if late
                    else "is too intricate"
                )
                raise ConstraintError(f"it {why}") from None
            try:
                self._idle.put_nowait(worker)
            except queue.Full:
                worker.communicate()
        if isinstance(outcome, ConstraintError):
            raise outcome
        return outcome

    def _take(self) -> subprocess.Popen[bytes]:
        try:
            if (worker := self._idle.get_nowait()).poll() is None:
                return worker
        except queue.Empty:
            pass
        command = [sys.executable, "-P", "-m", __name__]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet)


WORKERS = Workers()


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


@cache
def _limit_memory() -> None:
    """On top of what the imports have taken. Running out ends the process, or the work."""
    with suppress(ValueError, OSError):  # A lower limit is set already, or the system has none.
        most = psutil.Process().memory_info().vms + _MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most, most))


def _serve() -> None:
    """Ends with an EOFError when the server does."""
    os.nice(_NICENESS)
    while True:
        seconds, work, arguments = pickle.load(sys.stdin.buffer)
        _limit_memory()
        signal.setitimer(signal.ITIMER_PROF, seconds)  # Unhandled, the signal ends the process.
        try:
            outcome = work(*arguments)
        except ConstraintError as error:
            outcome = error
        except Exception as error:
            outcome = ConstraintError(f"it cannot be compiled ({type(error).__name__}: {error})")
        _send(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
