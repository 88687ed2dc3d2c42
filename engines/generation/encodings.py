"""Images are encoded on a thread of their own, which shares the cores with the model's steps."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from engines.types import EncodedView, View, ViewEncoder

# For an image that moves in a conversation, or whose prefix cannot be resumed at its end.
_RECENT_BYTES = 64 * 2**20

_Key = tuple[str, int, int]


class Encoding:
    """The work goes on only while somebody holds this."""

    result: EncodedView | None = None
    error: Exception | None = None


class Encodings:
    def __init__(self, encoder: ViewEncoder, on_end: Callable[[], None]) -> None:
        self.is_read_whole = encoder.is_read_whole
        self._encoder, self._on_end = encoder, on_end
        self._thread = ThreadPoolExecutor(1, "vision")
        self._held = weakref.WeakValueDictionary[_Key, Encoding]()
        self._recent: dict[_Key, tuple[Encoding, int]] = {}
        self._lock = threading.Lock()

    def of(self, view: View, owner: str) -> Encoding:
        """As with prefixes, owners share nothing."""
        key = owner, view.ids[0], view.ids[-1]
        with self._lock:
            if key in self._recent:
                self._recent[key] = self._recent.pop(key)
            if not (encoding := self._held.get(key)) or encoding.error:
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
                self._remember(key, encoding, result.nbytes)
        except Exception as error:
            if encoding := wanted():
                encoding.error = error
        self._on_end()

    def _remember(self, key: _Key, encoding: Encoding, size: int) -> None:
        with self._lock:
            self._recent[key] = encoding, size
            while sum(size for _, size in self._recent.values()) > _RECENT_BYTES:
                del self._recent[next(iter(self._recent))]
