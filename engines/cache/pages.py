"""A cache in pages, which texts with one prefix share until one of them writes there.

A page has a block for each kind of state: the keys and values of the layers with no window, those
of each window, and a snapshot of the recurrent layers at its end. A slot keeps the last two kinds
only near its own end.
"""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Final, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.cache.recurrent import LiveState, StateSize, StateSpan
from engines.system.buffers import Slabs, mapped
from engines.types import PAGE_TOKENS, STEP_TOKENS, CacheLayout, KVCache, WindowBlocks

SNAPSHOT: Final = "snapshot"
Kind: TypeAlias = int | Literal["snapshot"] | None
"""A window, None for no window, or a snapshot."""

# From its end, a slot can go back this far. A step's first token needs as much.
_SLACK = STEP_TOKENS
_OLD_SNAPSHOTS = 2
_STEPS_AHEAD = 8
_SMALL_SHARE = 64
_LEAST_PAGE_BYTES = 4096  # Its tokens, and its place in the index.


def oldest_seen(position: int, window: int | None) -> int:
    return max(0, position + 1 - window) if window else 0


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


def needed(kind: Kind, position: int) -> range:
    """The pages whose blocks of that kind it takes to go on from a position."""
    if kind == SNAPSHOT:
        return range(max(0, position // PAGE_TOKENS - 1), position // PAGE_TOKENS)
    first = oldest_seen(position, kind)
    return range(first // PAGE_TOKENS, pages_for(position)) if first < position else range(0)


def cache_layout(page_bytes: Mapping[int | None, int], state: StateSize) -> CacheLayout:
    windows = (WindowBlocks(size, pages_for(w + _SLACK) + 1) for w, size in page_bytes.items() if w)
    snapshots = WindowBlocks(state.snapshot_bytes, _OLD_SNAPSHOTS + pages_for(STEP_TOKENS))
    recurrent = (WindowBlocks(state.live_bytes, 1), snapshots) if state.state else ()
    full = max(page_bytes.get(None, 0), _LEAST_PAGE_BYTES)
    return CacheLayout(PAGE_TOKENS, full, (*windows, *recurrent))


class CacheBlock:
    """Its memory goes back to the system with the last page that holds it."""

    def __init__(self, memory: NDArray[np.uint8]) -> None:
        self.bytes = memory
        self.address: int = self.bytes.ctypes.data
        self.is_shared = False
        """From then on, nobody writes to it."""


Page: TypeAlias = dict[Kind, CacheBlock]


def shared(page: Page) -> Page:
    for block in page.values():
        block.is_shared = True
    return dict(page)


class _Addresses:
    """Of a slot's blocks of one kind, so that a step need not go through all its pages."""

    def __init__(self) -> None:
        self.by_page = array("q")
        self.dropped = 0
        """That many pages at the start have no block."""

    def cut(self, pages: int) -> None:
        del self.by_page[pages:]
        self.dropped = min(self.dropped, pages)


class PagedKVCache(KVCache):
    reusable = True

    def __init__(
        self,
        page_bytes: Mapping[int | None, int],
        state: StateSize,
        slots: int,
        longest_short_text: float = math.inf,
        identity: str = "",
    ) -> None:
        self.identity = identity
        """Caches that have the same one hold the same bytes for the same tokens."""
        self.keeps_every_page = None in page_bytes
        self.longest_short_text = longest_short_text
        self.layout = cache_layout(page_bytes, state)
        self.slots = slots
        self._next_pages: dict[int, Page] = {}
        self.is_recurrent = bool(state.state)
        self._windows = list(filter(None, page_bytes))
        self.forgotten_kinds: list[Kind] = [*self._windows]
        """Those that a slot keeps only near its end."""
        self.forgotten_kinds += [SNAPSHOT] if self.is_recurrent else []
        self.pages: list[list[Page]] = [[] for _ in range(slots)]
        self.wants_snapshot: Callable[[int, int], bool] = lambda slot, page: True
        self._slabs = {window: Slabs(size) for window, size in page_bytes.items()}
        self._state_size = state
        self.has_small_snapshots = state.snapshot_bytes * _SMALL_SHARE < self.layout.block_bytes
        self._addresses = [defaultdict[Kind, _Addresses](_Addresses) for _ in range(slots)]
        self._states: dict[int, LiveState] = {}
        self._state_spans: dict[int, tuple[StateSpan, list[int]]] = {}

    def copy(self, source: int, target: int, tokens: int) -> None:
        self.fill(target, self.pages[source][: pages_for(tokens)])

    def fill(self, slot: int, pages: Sequence[Page]) -> None:
        self.pages[slot] = list(map(shared, pages))
        self._addresses[slot].clear()
        self._states.pop(slot, None)

    def adopt(self, slot: int, number: int, blocks: Page) -> None:
        """For one of its pages: in place of equal blocks of its own, or of those it has dropped."""
        self.pages[slot][number] |= blocks
        for addresses in self._addresses[slot].values():
            addresses.cut(number)

    def trim(self, slot: int, tokens: int) -> None:
        del self.pages[slot][pages_for(tokens) :]
        for addresses in self._addresses[slot].values():
            addresses.cut(tokens // PAGE_TOKENS)
        if not tokens:
            self._states.pop(slot, None)
            self._next_pages.pop(slot, None)
        elif slot in self._states:
            self._states[slot].cut(tokens)

    def resumable(self, slot: int, tokens: int) -> int:
        return self.last_start(self.pages[slot], tokens, self._states.get(slot))

    def last_start(self, pages: Sequence[Page], tokens: int, state: LiveState | None = None) -> int:
        """The latest place, within the first `tokens` positions, from which these can go on."""
        # A window's pages run out only at the end of a page, and snapshots stand there.
        places = chain([tokens], range(tokens - tokens % PAGE_TOKENS, 0, -PAGE_TOKENS))
        return next((place for place in places if self._can_start(pages, place, state)), 0)

    def can_start(self, slot: int, position: int) -> bool:
        pages = self.pages[slot]
        is_within = pages_for(position) <= len(pages)
        return is_within and self._can_start(pages, position, self._states.get(slot))

    def open_for_writing(
        self, slot: int, start: int, end: int, drafted: int = 0, *, is_lazy: bool = False
    ) -> None:
        """Gives the slot blocks of its own for these positions, and drops those it has passed.

        If `is_lazy`, whole pages get their memory as they are written: on all of a step's threads.
        """
        self.open_pages(slot, start, end, is_lazy=is_lazy)
        if self.is_recurrent:
            self._open_state(slot, start, end, drafted)

    def open_pages(self, slot: int, start: int, end: int, *, is_lazy: bool = False) -> None:
        """The same for a pass that moves no recurrent state on."""
        pages = self.pages[slot]
        is_in_last = start % PAGE_TOKENS and len(pages) == pages_for(start) == pages_for(end)
        if is_in_last and not self.forgotten_kinds and not pages[-1][None].is_shared:
            return
        self.trim(slot, start)
        for _ in range(pages_for(end) - len(pages)):
            pages.append(self._next_pages.pop(slot, {}))
        for page in pages[pages_for(start) : end // PAGE_TOKENS] if is_lazy else ():
            page |= {window: self.new_block(window, is_lazy=True) for window in self._slabs}
        for page in pages[start // PAGE_TOKENS :]:
            page.pop(SNAPSHOT, None)
            for window in self._slabs:
                if not (old := page.get(window)) or old.is_shared:
                    page[window] = self.new_block(window)
                    if old:
                        page[window].bytes[:] = old.bytes
        for window in self._windows:
            self._drop(slot, window, oldest_seen(min(start, end - _SLACK), window) // PAGE_TOKENS)

    def map_ahead(self, slot: int, end: int) -> None:
        """A reply's next page, when it is nearly due. Replies that are level do so in turns."""
        if -end % PAGE_TOKENS <= slot % _STEPS_AHEAD and slot not in self._next_pages:
            self._next_pages[slot] = {window: self.new_block(window) for window in self._slabs}

    def new_block(self, kind: Kind, *, is_lazy: bool = False) -> CacheBlock:
        if kind == SNAPSHOT:
            return CacheBlock(mapped(self._state_size.snapshot_bytes, is_huge=True))
        return CacheBlock(self._slabs[kind].piece(is_filled_at_once=not is_lazy))

    def addresses(self, slot: int, window: int | None) -> "array[int]":
        """By page number, with 0 for each that is gone. It is the slot's own, and so changes."""
        known = self._addresses[slot][window].by_page
        for page in self.pages[slot][len(known) :]:
            known.append(page[window].address if window in page else 0)
        return known

    def state_span(self, slot: int) -> tuple[StateSpan, list[int]]:
        """Of the span that was opened last. With it, where each page that ends has its snapshot."""
        return self._state_spans[slot]

    def _drop(self, slot: int, kind: Kind, end: int) -> None:
        """The blocks of that kind in the pages before `end`."""
        addresses = self._addresses[slot][kind]
        for number in range(addresses.dropped, end):
            self.pages[slot][number].pop(kind, None)
            if number < len(addresses.by_page):
                addresses.by_page[number] = 0
            addresses.dropped += 1

    def _can_start(self, pages: Sequence[Page], position: int, state: LiveState | None) -> bool:
        if not self.forgotten_kinds:
            return True
        is_live = state and state.reaches(position)
        if self.is_recurrent and not is_live and position % PAGE_TOKENS:
            return False
        kinds = self._windows if is_live else self.forgotten_kinds
        return all(kind in pages[number] for kind in kinds for number in needed(kind, position))

    def _open_state(self, slot: int, start: int, end: int, drafted: int) -> None:
        pages, first = self.pages[slot], start // PAGE_TOKENS
        self._drop(slot, SNAPSHOT, first - _OLD_SNAPSHOTS)
        if slot not in self._states:
            self._states[slot] = LiveState(self._state_size)
        source = pages[first - 1].get(SNAPSHOT) if first else None
        span = self._states[slot].advance(start, end, drafted, source.address if source else 0)
        snapshots = []
        for number in range(span.position // PAGE_TOKENS, end // PAGE_TOKENS):
            is_new = number >= first and self.wants_snapshot(slot, number)
            if is_new:
                pages[number][SNAPSHOT] = self.new_block(SNAPSHOT)
            snapshots.append(pages[number][SNAPSHOT].address if is_new else 0)
        self._state_spans[slot] = span, snapshots
