"""Compiles in other processes. A schema can take minutes or crash, and no thread can be stopped."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

import psutil

from constraints.errors import ConstraintError
from constraints.worker_limits import OutOfTimeError, limiting_self, lower_priority, watched

T = TypeVar("T")

COMPILE_SECONDS = 5.0
"""Of processor time, so that a busy machine refuses nothing that an idle one takes."""
_QUICK_SECONDS, _HEAVY_BYTES = 0.3, 2**14
_KEPT = 1


class _Lane:
    def __init__(self, places: int, niceness: int) -> None:
        self._idle = queue.LifoQueue[subprocess.Popen[bytes]](_KEPT)
        self._places = threading.Semaphore(places)
        self._niceness = niceness

    def run(self, task: bytes, seconds: float) -> Any:
        with self._places:
            worker = self._take()
            assert worker.stdin and worker.stdout
            try:
                _send((seconds, task), worker.stdin)
                # It says who it is once its imports are done. On Windows we started its launcher.
                process = psutil.Process(pickle.load(worker.stdout))
                with watched(process, seconds):
                    outcome = pickle.load(worker.stdout)
            except OutOfTimeError:
                worker.communicate()
                raise
            except (EOFError, MemoryError, OSError, pickle.UnpicklingError, psutil.Error):
                worker.communicate()
                raise ConstraintError("it is too intricate") from None
            try:
                self._idle.put_nowait(worker)
            except queue.Full:
                worker.communicate()
        if isinstance(outcome, ConstraintError):
            raise outcome
        return outcome

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(queue.Empty):
            if (worker := self._idle.get_nowait()).poll() is None:
                return worker
        command = [sys.executable, "-P", "-m", __name__]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet)
        lower_priority(worker.pid, self._niceness)
        return worker


class Workers:
    """Work that looks heavy, or turns out so, has a lane of its own and holds up no other."""

    def __init__(self) -> None:
        self.open_lanes()

    def open_lanes(self) -> None:
        self._quick, self._slow = _Lane(places=8, niceness=5), _Lane(places=2, niceness=15)

    def run(self, work: Callable[..., T], *arguments: Any, seconds: float = COMPILE_SECONDS) -> T:
        task = pickle.dumps((work, arguments))
        tries = [(self._slow, seconds)]
        if len(task) < _HEAVY_BYTES:
            tries = [(self._quick, min(seconds, _QUICK_SECONDS)), *tries]
        for lane, limit in tries:
            with suppress(OutOfTimeError):
                return cast(T, lane.run(task, limit))
        raise ConstraintError(f"it takes over {seconds:g} s to compile (max_compile_time)")


WORKERS = Workers()
if sys.platform != "win32":  # The workers are the parent's, whose threads may hold every place.
    os.register_at_fork(after_in_child=WORKERS.open_lanes)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    """Ends with an EOFError when the server does."""
    while True:
        seconds, task = pickle.load(sys.stdin.buffer)
        work, arguments = pickle.loads(task)
        _send(os.getpid(), sys.stdout.buffer)
        try:
            with limiting_self(seconds):
                outcome = work(*arguments)
        except ConstraintError as error:
            outcome = error
        except Exception as error:
            outcome = ConstraintError(f"it cannot be compiled ({type(error).__name__}: {error})")
        _send(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
