"""Memory for the kernels."""

import mmap
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64
_SMALLEST_PIECE = 2**24  # Each costs a wait for the GIL.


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


def read_weights(path: Path, size: int, on_read: Callable[[int], object]) -> NDArray[np.uint8]:
    """`on_read` is told how many bytes are in so far."""
    weights, piece = mapped(size, is_huge=True), max(_SMALLEST_PIECE, size // 100)
    with path.open("rb") as file:
        for start in range(0, size, piece):
            on_read(start + file.readinto(weights.data[start : start + piece]))
    return weights
