"""Memory for the kernels."""

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64


def aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Not cleared. It starts at a cache line."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size].view(dtype)


def mapped(
    size: int, *, is_filled_at_once: bool = False, is_huge: bool = False
) -> NDArray[np.uint8]:
    """Zeros that go back to the system when they are dropped.

    Huge pages are for what each step reads through: with small ones, it walks the page tables.
    """
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size)
    else:
        at_once = getattr(mmap, "MAP_POPULATE", 0) if is_filled_at_once else 0
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | at_once)
    if is_huge and sys.platform == "linux":
        with suppress(OSError):  # It may have none.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)
