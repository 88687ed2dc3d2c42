"""Keys and values in pages. Slots with one prefix share its pages, until one writes there.

Layers with a window keep its pages only at the slot's end and at its bookmarks.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import chain

from engines.generation.scheduler import STEP_TOKENS
from engines.native.buffers import mapped
from engines.types import CacheLayout, KVCache, WindowBlocks

PAGE_TOKENS = 64
_MOST_BOOKMARKS = 2
# From each place, a slot can go back this far. A step's first token needs as much.
_SLACK = STEP_TOKENS


def oldest_seen(position: int, window: int | None) -> int:
    return max(0, position + 1 - window) if window else 0


def cache_layout(page_bytes: Mapping[int | None, int]) -> CacheLayout:
    windows = (
        WindowBlocks(size, (1 + _MOST_BOOKMARKS) * (_pages_for(window + _SLACK) + 1))
        for window, size in page_bytes.items()
        if window
    )
    return CacheLayout(PAGE_TOKENS, page_bytes.get(None, 0), tuple(windows))


class _Page:
    """Its own mapping, which goes back to the system with the last slot that holds it."""

    def __init__(self, size: int) -> None:
        self.bytes = mapped(size, is_filled_at_once=True)
        self.address: int = self.bytes.ctypes.data


class _PageTables:
    """Of the layers with one window: each slot's pages, by their number."""

    def __init__(self, window: int | None, page_bytes: int, slots: int) -> None:
        self._window, self._page_bytes = window, page_bytes
        self.slots: list[dict[int, _Page]] = [{} for _ in range(slots)]

    def needed(self, start: int, end: int) -> range:
        """The pages that tokens from `start` on see, of the first `end` positions."""
        first = oldest_seen(max(0, start), self._window)
        return range(first // PAGE_TOKENS, _pages_for(end)) if first < end else range(0)

    def has_pages_before(self, slot: int, position: int) -> bool:
        return all(map(self.slots[slot].__contains__, self.needed(position, position)))

    def copy(self, source: int, target: int, tokens: int) -> None:
        count = _pages_for(tokens)
        self.slots[target] = {n: page for n, page in self.slots[source].items() if n < count}

    def open_for_writing(self, slot: int, start: int, end: int, marks: Sequence[int]) -> None:
        pages = self.slots[slot]
        for number in range(_pages_for(start), max(pages, default=0) + 1):
            pages.pop(number, None)
        if self._window:
            kept = (self.needed(place - _SLACK, place) for place in (end, *marks))
            for number in set(pages).difference(*kept):
                del pages[number]
        for number in range(start // PAGE_TOKENS, _pages_for(end)):
            old = pages.get(number)
            if not old or sum(others.get(number) is old for others in self.slots) > 1:
                pages[number] = _Page(self._page_bytes)
                if old:
                    pages[number].bytes[:] = old.bytes


class PagedKVCache(KVCache):
    reusable = True

    def __init__(
        self, page_bytes: Mapping[int | None, int], slots: int, longest_short_text: float = math.inf
    ) -> None:
        self.longest_short_text = longest_short_text
        self.layout = cache_layout(page_bytes)
        self.slots = slots
        self._tables = {w: _PageTables(w, size, slots) for w, size in page_bytes.items()}
        self._bookmarks: list[Sequence[int]] = [()] * slots

    def copy(self, source: int, target: int, tokens: int) -> None:
        for tables in self._tables.values():
            tables.copy(source, target, tokens)

    def trim(self, slot: int, tokens: int) -> None:
        self.copy(slot, slot, tokens)

    def bookmark(self, slot: int, places: Sequence[int]) -> None:
        self._bookmarks[slot] = places[:_MOST_BOOKMARKS]

    def resumable(self, slot: int, tokens: int) -> int:
        windowed = [tables for window, tables in self._tables.items() if window]
        # A window's pages run out only at the end of a page.
        places = chain([tokens], range(tokens - tokens % PAGE_TOKENS, 0, -PAGE_TOKENS))
        return next((at for at in places if all(t.has_pages_before(slot, at) for t in windowed)), 0)

    def has_pages_before(self, slot: int, position: int) -> bool:
        return all(tables.has_pages_before(slot, position) for tables in self._tables.values())

    def open_for_writing(self, slot: int, start: int, end: int) -> None:
        """Gives the slot pages of its own for these positions, and drops those it has passed."""
        for tables in self._tables.values():
            tables.open_for_writing(slot, start, end, self._bookmarks[slot])

    def addresses(self, slot: int, window: int | None) -> list[int]:
        """By page number, with 0 for each that is gone."""
        pages = self._tables[window].slots[slot]
        return [pages[n].address if n in pages else 0 for n in range(max(pages, default=-1) + 1)]


def _pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
