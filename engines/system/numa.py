"""Spreads memory evenly over the NUMA nodes that we run on, so that all their channels serve it.

Threads are not pinned and steal each other's tasks, and one huge page holds several threads'
weights. So no page has a reader of its own to be near.
"""

import ctypes
import os
import platform
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.system.buffers import PAGE_BYTES
from engines.system.cores import listed

_DEVICES = Path("/sys/devices")
_HUGE_PAGE_BYTES = 2**21
_SYSTEM_CALLS = {"x86_64": (237, 239), "aarch64": (235, 236)}
"""mbind and get_mempolicy, which the C library lacks."""
_INTERLEAVE = 3


def nodes_of(allowed: Collection[int], devices: Path = _DEVICES) -> dict[int, set[int]]:
    """The allowed CPUs of each node that has some, and has memory."""
    folder = devices / "system/node"
    with suppress(OSError, ValueError):
        return {
            node: cpus
            for node in listed((folder / "has_memory").read_text())
            if (cpus := {*listed((folder / f"node{node}/cpulist").read_text())} & {*allowed})
        }
    return {}


if sys.platform == "linux":

    def spread(memory: NDArray[np.uint8], devices: Path = _DEVICES) -> None:
        """For a new mapping, which nothing has touched."""
        nodes = nodes_of(os.sched_getaffinity(0), devices)
        if len(nodes) > 1 and not _interleave(memory, nodes):
            _touch_in_turns(memory, [*nodes.values()])

    def _interleave(memory: NDArray[np.uint8], nodes: Collection[int]) -> bool:
        """Whether it has a policy now. One that the process has, as from numactl, stays."""
        if not (numbers := _SYSTEM_CALLS.get(platform.machine())):
            return False
        mbind, get_mempolicy = numbers
        policy = np.zeros(1, np.int32)
        if _system_call(get_mempolicy, policy.ctypes.data, 0, 0, 0, 0) and policy[0]:
            return True
        mask = np.packbits(np.isin(range((max(nodes) // 64 + 1) * 64), [*nodes]), bitorder="little")
        place, bits = (memory.ctypes.data, len(memory)), 8 * len(mask) + 1
        return _system_call(mbind, *place, _INTERLEAVE, mask.ctypes.data, bits, 0)

    def _system_call(*arguments: int) -> bool:
        return not ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments))

    def _touch_in_turns(memory: NDArray[np.uint8], nodes: list[set[int]]) -> None:
        """Docker forbids mbind. But a page comes from the node that first writes to it."""

        def touch(turn: int) -> None:
            with suppress(OSError):
                os.sched_setaffinity(0, nodes[turn])  # Of this thread alone, which then ends.
            first = turn * _HUGE_PAGE_BYTES - memory.ctypes.data % _HUGE_PAGE_BYTES
            for start in range(first, len(memory), len(nodes) * _HUGE_PAGE_BYTES):
                memory[max(0, start) : start + _HUGE_PAGE_BYTES : PAGE_BYTES] = 0

        with ThreadPoolExecutor(len(nodes), "touch") as threads:
            list(threads.map(touch, range(len(nodes))))

else:

    def spread(memory: NDArray[np.uint8], devices: Path = _DEVICES) -> None:
        """The system places it."""
