"""Images are encoded on a thread of their own, which shares the cores with the model's steps."""

import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cachetools import LRUCache

from engines.types import Cutter, EncodedView, PendingView, PlacedView, View, ViewEncoder

RECENT_ENCODINGS_BYTES = 64 * 2**20
"""For an image that moves in a conversation, or whose prefix cannot be resumed at its end."""
OPEN_IMAGES_BYTES = 48 * 2**20
"""For the pixels of images of which only some views are encoded yet."""

_Key = tuple[str, bytes]

# Enough to keep the encoder busy during a step, and few enough that other prompts get turns.
_VIEWS_AHEAD = 3


class Encoding:
    """The work goes on only while somebody holds this."""

    result: EncodedView | None = None
    error: Exception | None = None

    def size(self) -> int:
        return 0 if self.result is None else self.result.nbytes


class _Order(NamedTuple):
    key: _Key
    view: PendingView
    wanted: Callable[[], Encoding | None]


class Encodings:
    def __init__(self, encoder: ViewEncoder, on_end: Callable[[], None]) -> None:
        self.is_read_whole = encoder.is_read_whole
        self._encoder, self._on_end = encoder, on_end
        self._thread = ThreadPoolExecutor(1, "vision")
        self._held = weakref.WeakValueDictionary[_Key, Encoding]()
        self._recent = LRUCache[_Key, Encoding](RECENT_ENCODINGS_BYTES, Encoding.size)
        self._orders: list[_Order] = []
        self._open = weakref.WeakKeyDictionary[Cutter, Sequence[View]]()
        self._lock = threading.Lock()

    def of(self, view: PendingView, owner: str) -> Encoding:
        """As with prefixes, owners share nothing."""
        key = owner, view.digest
        with self._lock:
            if not (encoding := self._recent.get(key) or self._held.get(key)) or encoding.error:
                self._held[key] = encoding = Encoding()
                self._orders.append(_Order(key, view, weakref.ref(encoding)))
                self._thread.submit(self._encode_next)
            return encoding

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _next_order(self) -> _Order | None:
        """The oldest. But when open images fill their memory they go first, or each tile of many
        prompts that take turns would decode its image again.
        """
        with self._lock:
            self._orders = [order for order in self._orders if order.wanted()]
            begun = [order for order in self._orders if order.view.cut in self._open]
            if not self._orders:
                return None
            order = begun[0] if begun and self._is_full else self._orders[0]
            self._orders.remove(order)
            return order

    @property
    def _is_full(self) -> bool:
        """Whether another image like the largest would not fit."""
        sizes = [sum(view.pixels.nbytes for view in views) for views in self._open.values()]
        return sum(sizes) + max(sizes, default=0) > OPEN_IMAGES_BYTES

    def _with_pixels(self, view: PendingView) -> View:
        if not (views := self._open.get(view.cut)):
            if self._is_full:
                self._open.clear()  # Nobody waits for any of them.
            views = self._open[view.cut] = view.cut()
        if view.number == len(views) - 1:
            del self._open[view.cut]
        return views[view.number]

    def _encode_next(self) -> None:
        if not (order := self._next_order()):
            return
        key, view, wanted = order
        try:
            pieces, result = self._encoder.encode(self._with_pixels(view)), None
            while result is None and wanted():
                result = next(pieces)
            if result is not None and (encoding := wanted()):
                encoding.result = result
                if result.nbytes <= RECENT_ENCODINGS_BYTES:
                    with self._lock:
                        self._recent[key] = encoding
        except Exception as error:
            if encoding := wanted():
                encoding.error = error
        self._on_end()


class PromptImages:
    """How far one prompt can be read, as its images are encoded."""

    def __init__(self, views: Sequence[PlacedView], owner: str, encodings: Encodings) -> None:
        self.views = views
        self._owner, self._encodings = owner, encodings
        self._next: dict[PlacedView, Encoding] = {}

    @property
    def error(self) -> Exception | None:
        return next(filter(None, (encoding.error for encoding in self._next.values())), None)

    def readable(self, start: int, end: int) -> int:
        """How many of those positions have their embeddings. Asks for those that come next."""
        coming = [placed for placed in self.views if placed.end > start]
        self._next = {
            placed: self._next.get(placed) or self._encodings.of(placed.view, self._owner)
            for placed in coming[:_VIEWS_AHEAD]
        }
        lacking = (p.start for p in coming if p not in self._next or self._next[p].result is None)
        return max(0, min(end, next(lacking, end)) - start)

    def fitted(self, start: int, count: int) -> int:
        """A view that is read whole waits for the next step, or makes this one longer."""
        for placed in self._next if self._encodings.is_read_whole else ():
            if placed.start < start + count < placed.end:
                return (placed.start if start < placed.start else placed.end) - start
        return count

    def encoded(self, start: int, end: int) -> dict[int, EncodedView]:
        within = ((p, e.result) for p, e in self._next.items() if start < p.end and p.start < end)
        return {placed.start: result for placed, result in within if result is not None}

    def release(self, end: int) -> None:
        """Those that have been read up to there."""
        self._next = {placed: own for placed, own in self._next.items() if placed.end > end}

    def stop(self) -> None:
        self._next = {}
