"""Stop strings, matched on bytes so that it does not matter how a text was split into tokens."""

from collections.abc import Iterable
from itertools import compress


class StopScanner:
    """Passes bytes through, up to the first stop string to be completed."""

    def __init__(self, stops: Iterable[str]) -> None:
        self._stops = [stop.encode() for stop in stops]
        self._held = b""
        self._is_seen: list[bool] = []
        """For each held byte."""
        self.matched: str | None = None

    @property
    def stopped(self) -> bool:
        return self.matched is not None

    def could_stop(self, coming: bytes) -> bool:
        """If not, no part of those bytes can complete a stop string."""
        return any(stop[-1:] in coming or stop[-1:] in self._held for stop in self._stops)

    def push(self, piece: bytes, *, may_stop: bool = True, is_seen: bool = True) -> bytes:
        """Return the bytes that are now known to come before any stop string."""
        self._held = pending = self._held + piece
        self._is_seen += [is_seen] * len(piece)
        matches = [(at + len(stop), at) for stop in self._stops if (at := pending.find(stop)) >= 0]
        if matches and may_stop:
            end, start = min(matches)
            self.matched = pending[start:end].decode()
            passed, self._held = self._pass(start), b""
            return passed
        return self._pass(min((open_match(pending, s) for s in self._stops), default=len(pending)))

    def push_unseen(self, name: bytes, *, may_stop: bool = True) -> bytes:
        """A special token counts only for stop strings that hold its whole name."""
        if not any(name in stop for stop in self._stops):
            return b""
        return self.push(name, may_stop=may_stop, is_seen=False)

    def flush(self) -> bytes:
        return self._pass(len(self._held))

    def _pass(self, count: int) -> bytes:
        passed = bytes(compress(self._held[:count], self._is_seen))
        self._held, self._is_seen = self._held[count:], self._is_seen[count:]
        return passed


def open_match(text: bytes, stop: bytes) -> int:
    """Where the longest ending of `text` that could grow into `stop` starts."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
