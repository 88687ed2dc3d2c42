"""How much memory there is, and how freed memory goes back to the system."""

import ctypes
import gc
import sys

import psutil

from engines.system.containers import container_room

_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def available_memory() -> int:
    """Bytes that we can still take, within any container's limit. File cache counts as free."""
    available = min([int(psutil.virtual_memory().available), *container_room()])
    # Except for the files that we have mapped: those are weights in use.
    return max(0, available - int(getattr(psutil.Process().memory_info(), "shared", 0)))


def use_one_heap() -> None:
    """Call it before threads start. glibc gives each its own, and never returns all of those."""
    if _GLIBC and hasattr(_GLIBC, "malloc_trim"):
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    if _GLIBC and hasattr(_GLIBC, "malloc_trim"):  # glibc keeps freed memory until it is asked.
        _GLIBC.malloc_trim(0)
