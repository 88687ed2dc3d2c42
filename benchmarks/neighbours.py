"""What else runs on a machine: a busy process, or a host that keeps taking a core away."""

import multiprocessing
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

NEIGHBOURS = ("nothing", "busy", "first-core", "last-core")
_TAKEN_SECONDS, _TAKEN_SHARE = (0.002, 0.008), 0.35
_LONGEST_SECONDS = 3600


@contextmanager
def beside(neighbour: str) -> Iterator[None]:
    """Taking a core away needs the right to real-time priority."""
    if neighbour == "nothing":
        yield
        return
    process = multiprocessing.Process(target=_spin, args=[neighbour != "busy", os.getpid()])
    process.start()
    try:
        if neighbour != "busy":
            assert process.pid
            core = (min if neighbour == "first-core" else max)(os.sched_getaffinity(0))
            os.sched_setaffinity(process.pid, {core})
            os.sched_setscheduler(process.pid, os.SCHED_FIFO, os.sched_param(1))
        yield
    finally:
        process.kill()
        process.join()


def _spin(in_bursts: bool, parent: int) -> None:
    end = time.monotonic() + _LONGEST_SECONDS
    while (now := time.monotonic()) < end and os.getppid() == parent:
        taken = random.uniform(*_TAKEN_SECONDS)
        while time.monotonic() < now + taken:
            pass
        if in_bursts:
            time.sleep(taken * (1 / _TAKEN_SHARE - 1))


def steal_meter() -> Callable[[], str]:
    """The share of all cores' time that a virtual machine's host has taken from now on."""
    before = psutil.cpu_times()

    def stolen() -> str:
        now = psutil.cpu_times()
        taken = getattr(now, "steal", 0) - getattr(before, "steal", 0)
        return f"{taken / max(sum(now) - sum(before), 1e-9):.1%} stolen"

    return stolen
