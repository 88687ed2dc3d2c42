"""How far one prompt can be read, as its images are encoded."""

from collections.abc import Sequence

from engines.generation.encodings import Encoding, Encodings
from engines.types import EncodedView, PlacedView

# Enough to keep the encoder busy during a step, and few enough that other prompts get turns.
_VIEWS_AHEAD = 3


class Viewing:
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
