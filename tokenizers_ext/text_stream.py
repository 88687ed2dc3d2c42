"""A reply's tokens, turned into text as early as is safe."""

import codecs
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tokenizers_ext.stops import StopScanner

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Release(Generic[Tag]):
    text: str
    tokens: list[tuple[Tag, bytes]]
    """The tokens whose last byte is in `text`, each with its share of the reply's bytes."""


class TextStream(Generic[Tag]):
    """Holds back only half a character, or what could still become a stop string."""

    def __init__(self, stops: Iterable[str] = (), *, drop_leading_space: bool = False) -> None:
        self._scanner = StopScanner(stops)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.may_stop = True
        self._drop_space = drop_leading_space
        self._waiting: deque[tuple[Tag, bytes]] = deque()
        self._passed = 0  # Bytes of the waiting tokens that the scanner has let through.

    @property
    def stopped(self) -> bool:
        return self._scanner.stopped

    @property
    def matched_stop(self) -> str | None:
        return self._scanner.matched

    def could_stop(self, coming: bytes) -> bool:
        return self._scanner.could_stop(coming)

    def push(self, tag: Tag, piece: bytes, *, last: bool = False) -> Release[Tag]:
        """Add a token; `tag` comes back with its text. One without bytes is left out."""
        if piece and self._drop_space:
            piece, self._drop_space = piece.removeprefix(b" "), False
        if piece:
            self._waiting.append((tag, piece))
        passed = self._scanner.push(piece, may_stop=self.may_stop)
        if last:
            passed += self._scanner.flush()
        return self._release(passed, last)

    def push_special(self, name: bytes) -> Release[Tag]:
        """It adds no text, but a stop string may name it."""
        return self._release(self._scanner.push_unseen(name, may_stop=self.may_stop), False)

    def _release(self, passed: bytes, last: bool) -> Release[Tag]:
        text = self._decoder.decode(passed, final=last or self.stopped)
        self._passed += len(passed)
        return Release(text, self._shown_tokens())

    def _shown_tokens(self) -> list[tuple[Tag, bytes]]:
        half_character, _ = self._decoder.getstate()
        tokens = []
        while self._waiting and len(self._waiting[0][1]) <= self._passed - len(half_character):
            tokens.append(self._waiting.popleft())
            self._passed -= len(tokens[-1][1])
        if self.stopped and self._passed:
            tag, piece = self._waiting.popleft()
            tokens.append((tag, piece[: self._passed]))  # The stop string began inside it.
        return tokens
