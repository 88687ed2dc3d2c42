"""Images are encoded on a thread of their own, which shares the cores with the model's steps."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cachetools import LRUCache

from engines.types import EncodedView, View, ViewEncoder

RECENT_ENCODINGS_BYTES = 64 * 2**20
"""For an image that moves in a conversation, or whose prefix cannot be resumed at its end."""

_Key = tuple[str, int, int]


class Encoding:
    """The work goes on only while somebody holds this."""

    result: EncodedView | None = None
    error: Exception | None = None

    def size(self) -> int:
        return 0 if self.result is None else self.result.nbytes


class Encodings:
    def __init__(self, encoder: ViewEncoder, on_end: Callable[[], None]) -> None:
        self.is_read_whole = encoder.is_read_whole
        self._encoder, self._on_end = encoder, on_end
        self._thread = ThreadPoolExecutor(1, "vision")
        self._held = weakref.WeakValueDictionary[_Key, Encoding]()
        self._recent = LRUCache[_Key, Encoding](RECENT_ENCODINGS_BYTES, Encoding.size)
        self._lock = threading.Lock()

    def of(self, view: View, owner: str) -> Encoding:
        """As with prefixes, owners share nothing."""
        key = owner, view.ids[0], view.ids[-1]
        with self._lock:
            if not (encoding := self._recent.get(key) or self._held.get(key)) or encoding.error:
                self._held[key] = encoding = Encoding()
                self._thread.submit(self._encode, key, view, weakref.ref(encoding))
            return encoding

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _encode(self, key: _Key, view: View, wanted: Callable[[], Encoding | None]) -> None:
        try:
            pieces, result = self._encoder.encode(view), None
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
