"""Other processes, for work on callers' input that may crash or run long."""

import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

import psutil

_MEMORY_BYTES = 2**30
_LOOK_SECONDS = 0.02
_MOST_SLOWING = 50  # Of a worker on a busy machine, where only the clock can limit it.
_KEPT = 1


class OutOfTimeError(Exception):
    pass


class WorkerDiedError(Exception):
    """It crashed, or ran out of memory."""


@contextmanager
def watched(worker: psutil.Process, seconds: float) -> Iterator[None]:
    """Ends it if it takes more from now on, and then raises OutOfTimeError or MemoryError."""
    last, most = _seconds_of(worker) + seconds, worker.memory_info().rss + _MEMORY_BYTES
    is_done, faults = threading.Event(), list[type[Exception]]()

    def watch() -> None:
        with suppress(psutil.Error):
            while not (faults or is_done.wait(_LOOK_SECONDS)):
                if (is_late := _seconds_of(worker) > last) or worker.memory_info().rss > most:
                    faults.append(OutOfTimeError if is_late else MemoryError)
                    worker.kill()

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
        if faults:
            raise faults[0]


def _seconds_of(worker: psutil.Process) -> float:
    return sum(worker.cpu_times()[:2])


@contextmanager
def _limiting_self(seconds: float) -> Iterator[None]:
    """Looser limits, which hold even if the watcher is gone."""
    _limit_memory()
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, 2 * seconds + 10)  # Unhandled, it ends the process.
    else:
        faulthandler.dump_traceback_later(_MOST_SLOWING * seconds, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@cache
def _limit_memory() -> None:
    """On top of what the imports have taken. Running out ends the process, or the work."""
    if hasattr(own := psutil.Process(), "rlimit"):
        with suppress(ValueError, OSError, psutil.Error):  # A lower limit is set already.
            own.rlimit(psutil.RLIMIT_AS, (own.memory_info().vms + _MEMORY_BYTES,) * 2)


class ProcessPool:
    def __init__(self, slots: int, niceness: int) -> None:
        def renew() -> None:
            self._idle = queue.LifoQueue[subprocess.Popen[bytes]](_KEPT)
            self._slots = threading.Semaphore(slots)

        self._niceness = niceness
        renew()
        if sys.platform != "win32":  # The workers are the parent's, whose threads may hold slots.
            os.register_at_fork(after_in_child=renew)

    def run(self, task: bytes, seconds: float) -> Any:
        """`task` is a pickled function and its arguments, and `seconds` are of processor time."""
        with self._slots:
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
                raise WorkerDiedError from None
            try:
                self._idle.put_nowait(worker)
            except queue.Full:
                worker.communicate()
        return outcome

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(queue.Empty):
            if (worker := self._idle.get_nowait()).poll() is None:
                return worker
        command = [sys.executable, "-P", "-m", __name__]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet)
        priority = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", self._niceness)
        with suppress(psutil.Error):
            psutil.Process(worker.pid).nice(priority)
        return worker


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    """Ends with an EOFError when the server does."""
    while True:
        seconds, task = pickle.load(sys.stdin.buffer)
        work, arguments = pickle.loads(task)
        _send(os.getpid(), sys.stdout.buffer)
        with _limiting_self(seconds):
            outcome = work(*arguments)
        _send(outcome, sys.stdout.buffer)
        del task, arguments, outcome  # It may now wait for days.


if __name__ == "__main__":
    _serve()
