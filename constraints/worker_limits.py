"""Keeps a worker within its time and memory, on any system."""

import faulthandler
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import psutil

_MEMORY_BYTES = 2**30
_LOOK_SECONDS = 0.02
_MOST_SLOWING = 50  # Of a worker on a busy machine, where only the clock can limit it.


class OutOfTimeError(Exception):
    pass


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


def lower_priority(pid: int, niceness: int) -> None:
    with suppress(psutil.Error):
        psutil.Process(pid).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", niceness))


@contextmanager
def limiting_self(seconds: float) -> Iterator[None]:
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
