"""Keys and values in pages. Slots with one prefix share its pages, until one writes there."""

import mmap

import numpy as np

from engines.native.kernels.attention import PAGE_TOKENS
from engines.onnx.fused.architecture import Architecture
from engines.types import CacheLayout

_HALF_BYTES = 2


def cache_layout(model: Architecture) -> CacheLayout:
    position_bytes = 2 * len(model.layers) * model.kv_heads * model.head_dim * _HALF_BYTES
    return CacheLayout(PAGE_TOKENS, PAGE_TOKENS * position_bytes)


class _Page:
    """Its own mapping, which goes back to the system with the last slot that holds it."""

    def __init__(self, size: int) -> None:
        flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
        self.bytes = np.frombuffer(mmap.mmap(-1, size, flags=flags), np.uint8)
        self.address: int = self.bytes.ctypes.data


class PagedKVCache:
    reusable = True

    def __init__(self, model: Architecture, slots: int) -> None:
        self.layout = cache_layout(model)
        self.slots = slots
        self._pages: list[list[_Page]] = [[] for _ in range(slots)]

    def copy(self, source: int, target: int, tokens: int) -> None:
        self._pages[target] = self._pages[source][: _pages_for(tokens)]

    def trim(self, slot: int, tokens: int) -> None:
        self.copy(slot, slot, tokens)

    def open_for_writing(self, slot: int, start: int, end: int) -> list[int]:
        """Gives the slot pages of its own for these positions. Returns all its pages' addresses."""
        index, pages = start // PAGE_TOKENS, self._pages[slot]
        del pages[_pages_for(start) :]
        if kept := pages[index:]:
            holders = sum(others[index : index + 1] == kept for others in self._pages)
            if holders > 1:
                pages[index] = _Page(self.layout.block_bytes)
                pages[index].bytes[:] = kept[0].bytes
        while len(pages) < _pages_for(end):
            pages.append(_Page(self.layout.block_bytes))
        return [page.address for page in pages]


def _pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
