"""Memory for the kernels."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64


def aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Not cleared. It starts at a cache line."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size].view(dtype)


def mapped(size: int, *, is_filled_at_once: bool = False) -> NDArray[np.uint8]:
    """Zeros that go back to the system when they are dropped."""
    flags = mmap.MAP_PRIVATE | (getattr(mmap, "MAP_POPULATE", 0) if is_filled_at_once else 0)
    return np.frombuffer(mmap.mmap(-1, size, flags=flags), np.uint8)


def read_weights(path: Path, size: int) -> NDArray[np.uint8]:
    """Into huge pages: with small ones, each step walks the page tables for all of them."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # The system may have none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    with path.open("rb") as file:
        file.readinto(memory)
    return np.frombuffer(memory, np.uint8)
