"""Memory for kernels and caches.

`Reserved` zeros take no memory until a page is written, and their pages can be given back.
"""

import ctypes
import mmap
import sys
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64

PAGE_BYTES = mmap.PAGESIZE
"""16 KB on a Mac, and up to 64 KB on Arm servers."""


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


def whole_pages(start: int, end: int) -> range:
    """The bytes of those that lie between the two."""
    return range(start + -start % PAGE_BYTES, end - end % PAGE_BYTES)


if sys.platform == "win32":
    _COMMIT, _RESERVE, _DECOMMIT, _RELEASE, _READ_AND_WRITE = 0x1000, 0x2000, 0x4000, 0x8000, 4
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.VirtualAlloc.restype = ctypes.c_void_p
    _kernel.VirtualFree.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_ulong]
    _kernel.VirtualAlloc.argtypes = [*_kernel.VirtualFree.argtypes, ctypes.c_ulong]

    def _commit(address: int | None, size: int, how: int = _COMMIT) -> int:
        if not (found := _kernel.VirtualAlloc(address, size, how, _READ_AND_WRITE)):
            raise OSError(
                "Windows wants room in its page file for every sequence's whole context. "
                "Lower context or max_sequences"
            )
        return int(found)

    class Reserved:
        def __init__(self, size: int) -> None:
            self._address = _commit(None, size, _RESERVE | _COMMIT)
            memory = (ctypes.c_char * size).from_address(self._address)
            weakref.finalize(memory, _kernel.VirtualFree, self._address, 0, _RELEASE).atexit = False
            self.bytes = np.frombuffer(memoryview(memory), np.uint8)

        def release(self, start: int, end: int) -> None:
            if pages := whole_pages(start, end):
                _kernel.VirtualFree(self._address + pages.start, len(pages), _DECOMMIT)
                _commit(self._address + pages.start, len(pages))

else:
    # macOS takes the other as a mere hint.
    _GIVE_BACK = mmap.MADV_FREE if sys.platform == "darwin" else mmap.MADV_DONTNEED

    class Reserved:
        def __init__(self, size: int) -> None:
            flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0)
            self._memory = mmap.mmap(-1, size, flags=flags)
            if sys.platform == "linux":
                with suppress(OSError):  # A huge page would commit 2 MB for a head's first token.
                    self._memory.madvise(mmap.MADV_NOHUGEPAGE)
            self.bytes = np.frombuffer(self._memory, np.uint8)

        def release(self, start: int, end: int) -> None:
            """Afterwards each page between them holds zeros, or what it did."""
            if pages := whole_pages(start, end):
                self._memory.madvise(_GIVE_BACK, pages.start, len(pages))
