"""Stop strings, matched on bytes so that it does not matter how a text was split into tokens."""

from collections.abc import Iterable


class StopScanner:
    """Passes bytes through, up to the first stop string to be completed."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = [stop.encode() for stop in stops]
        self._held = b""
        self.stopped = False

    def push(self, piece: bytes) -> bytes:
        """Return the bytes that are now known to come before any stop string."""
        pending = self._held + piece
        matches = [(at + len(stop), at) for stop in self._stops if (at := pending.find(stop)) >= 0]
        if matches:
            self.stopped, self._held = True, b""
            _, start = min(matches)
            return pending[:start]
        cut = min((open_match(pending, stop) for stop in self._stops), default=len(pending))
        self._held = pending[cut:]
        return pending[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held


def open_match(text: bytes, stop: bytes) -> int:
    """Where the longest ending of `text` that could grow into `stop` starts."""
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
