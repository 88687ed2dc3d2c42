"""Finds markers in free text, but not where it only quotes them. Masks and readers share it."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple, Self

_LINE_BYTES = 200
_INDENT = rb"[ \t>*+\-.\d]*"  # With the marks of lists and block quotes.
# Models also open a fence at the end of a sentence, and then only its language shows it.
_OPENS_FENCE = re.compile(rb"(^%b(`{3,}[^`]*|~{3,}.*)|```\w+\s*)$" % _INDENT)


class Place(IntEnum):
    """Where a byte stands. A marker that counts in one place counts in all later ones."""

    INLINE_CODE = 0
    FENCE = 1
    TEXT = 2
    WORD_START = 3
    LINE_START = 4


class Quotes(NamedTuple):
    """Markdown's code, with no look ahead: inline code ends with its line at the latest."""

    fence: bytes = b""
    inline: bytes = b""
    """Like `fence`, the run of backticks or tildes that opened it."""
    line: bytes = b""
    """Its end, so far."""

    @property
    def place(self) -> Place:
        """Of a marker that came next."""
        return self.step(b"<")[1]

    def after(self, piece: bytes) -> "Quotes":
        quotes = self
        for at in range(len(piece)):
            quotes, _ = quotes.step(piece[at : at + 1])
        return quotes

    def step(self, byte: bytes) -> tuple["Quotes", Place]:
        fence, inline, line = self
        last = line[-1:]
        if last in (b"`", b"~") and byte != last:
            before = line.rstrip(last)
            run = line[len(before) :]
            if inline:
                inline = b"" if run == inline else inline
            elif not fence:
                inline = run if last == b"`" else b""
            elif run.startswith(fence) and not (before.strip(b" \t>") or byte.isalnum()):
                fence = b""  # At once: some families begin a call with no line break.
        if inline or fence:
            place = Place.INLINE_CODE if inline else Place.FENCE
        elif line in (b"", b" "):
            place = Place.LINE_START
        else:
            place = Place.TEXT if last.isalnum() or last in b"_-" else Place.WORD_START
        if byte != b"\n":
            return Quotes(fence, inline, line[-_LINE_BYTES:] + byte), place
        if not fence and (opening := _OPENS_FENCE.search(line)):
            run = re.findall(rb"`{3,}|~{3,}", opening[0])[0]
            fence = run if run == inline or run.startswith(b"~") else b""
        return Quotes(fence), place


class Match(NamedTuple):
    marker: bytes
    rest: bytes
    """Of the piece in which it ended."""


class Scanner(NamedTuple):
    """Immutable. However a text is cut into pieces, it finds the same."""

    markers: Mapping[Place, list[bytes]]
    """Those that count in each place, sorted."""
    quotes: Quotes = Quotes()
    begun: tuple[tuple[bytes, Place], ...] = ()
    """The endings of the text that may grow into a marker, longest first."""
    matches: tuple[Match, ...] = ()
    """In the last piece."""

    @classmethod
    def of(cls, markers: Mapping[str, Place]) -> Self:
        """Each marker comes with the first place in which it counts."""
        ordered = sorted((text.encode(), first) for text, first in markers.items() if text)
        return cls({at: [text for text, first in ordered if first <= at] for at in Place})

    @property
    def pending(self) -> bytes:
        return self.begun[0][0] if self.begun else b""

    def feed(self, piece: bytes) -> "Scanner":
        quotes, begun, matches = self.quotes, list(self.begun), []
        for at in range(len(piece)):
            quotes, place = quotes.step(byte := piece[at : at + 1])
            starts, begun = [*begun, (b"", place)], []
            for start, place in starts:
                text, markers = start + byte, self.markers[place]
                index = bisect_left(markers, text)
                if index == len(markers) or not markers[index].startswith(text):
                    continue
                if markers[index] == text:
                    matches.append(Match(text, piece[at + 1 :]))
                    break
                begun.append((text, place))
        return Scanner(self.markers, quotes, tuple(begun), tuple(matches))

    def completions(self) -> Iterator[bytes]:
        """What each marker that has begun still lacks."""
        for text, place in self.begun:
            markers = self.markers[place]
            span = slice(bisect_left(markers, text), bisect_left(markers, text + b"\xff"))
            yield from (marker[len(text) :] for marker in markers[span])
