"""Memory for kernels and caches.

`Reserved` zeros take no memory until a page is written, and their pages can be given back.
"""

import ctypes
import mmap
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LINE = 64
_HUGE_PAGE_BYTES = 2**21
_SLAB_PIECES = 16

PAGE_BYTES = mmap.PAGESIZE
"""16 KB on a Mac, and up to 64 KB on Arm servers."""


def aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Not cleared. It starts at a cache line."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + LINE, np.uint8)
    return memory[-memory.ctypes.data % LINE :][:size].view(dtype)


def mapped(size: int, *, is_huge: bool = False) -> NDArray[np.uint8]:
    """Zeros that go back to the system when they are dropped.

    Huge pages are for what each step reads through: with small ones, it walks the page tables.
    """
    return np.frombuffer(_memory(size, is_huge=is_huge), np.uint8)


def _memory(size: int, *, is_huge: bool) -> mmap.mmap:
    if sys.platform == "win32":
        memory = mmap.mmap(-1, size)
    else:
        memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if is_huge and sys.platform == "linux":
        with suppress(OSError):  # It may have none.
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class Slabs:
    """Cuts pieces of one size from huge pages, which are far quicker to fill and to look up.

    Each piece starts as zeros, and goes back to the system when it is dropped.
    """

    def __init__(self, size: int) -> None:
        self._size, self._stride = size, size + -size % PAGE_BYTES
        self._free: list[tuple[mmap.mmap, int]] = []
        self._cutting = threading.Lock()

    def piece(self, *, is_filled_at_once: bool) -> NDArray[np.uint8]:
        """Any thread may ask."""
        piece = self._cut() if sys.platform == "linux" else mapped(self._size)
        if is_filled_at_once:
            piece[::PAGE_BYTES] = 0
        return piece

    def _cut(self) -> NDArray[np.uint8]:
        with self._cutting:
            if not self._free:
                size = _SLAB_PIECES * self._stride
                slab = _memory(size + -size % _HUGE_PAGE_BYTES, is_huge=True)
                starts = range(0, len(slab) - self._stride + 1, self._stride)
                self._free = [(slab, start) for start in reversed(starts)]
            slab, start = self._free.pop()
        piece = np.frombuffer(slab, np.uint8, self._size, start)
        weakref.finalize(piece, _give_back, slab, start, self._stride).atexit = False
        return piece


def _give_back(slab: mmap.mmap, start: int, size: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # Or the system would fill the hole, to have a huge page again.
            slab.madvise(mmap.MADV_NOHUGEPAGE, start, size)
        slab.madvise(mmap.MADV_DONTNEED, start, size)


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
