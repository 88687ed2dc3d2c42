"""Finds markers in free text, but not where it only quotes them. Masks and readers share it."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple, Self

_LINE_BYTES, _DEEPEST = 200, 8
_INDENT = re.compile(rb"[ \t>*+\-.\d]*")  # With the marks of lists and block quotes.
# Models also open a fence at the end of a sentence, with nothing after it but its language.
_OPENS_FENCE = re.compile(rb"(^%b`{3,}[^`]*|```[\w+#{[-]*\s*)$" % _INDENT.pattern)
_OPENS_TILDE_FENCE = re.compile(rb" {0,3}(?:[>*+-] |\d+\. )*~{3,}\s*(\w[^~]*)?")
_MENTIONS_FENCE = re.compile(rb"\w ```+ [^`]*\.\Z")
# With the next byte. As in it`s, f()`, \`, "`" and a lone `.
_STRAY_BACKTICK = re.compile(rb"""([a-zA-Z0-9)\]}>;\\]``?.|(["'])`\2|\(`\)|(?<!`)`\s)\Z""", re.S)
# With the next byte, which may start a call. Code that only mentions a fence does not close one.
_CLOSES_FENCE = re.compile(rb"""(^[ \t>]*(`+.|~+[\s<[])|[^"'`]`+[\r\n<[]|[^\s"'`]`+ )\Z""", re.S)


class Context(IntEnum):
    """Where a byte stands. A marker that counts in one context counts in all later ones."""

    CODE_START = 0
    """Straight after the backticks that open inline code."""
    CODE = 1
    TEXT = 2
    WORD_START = 3
    LINE_START = 4


class Quotes(NamedTuple):
    """Markdown's code as models write it, which is sloppily, and with no look ahead."""

    opener: bytes = b""
    """Of a call. Inline code that has it may go on to a blank line. Any other ends with its own."""
    fences: tuple[bytes, ...] = ()
    """The run of backticks or tildes that opened each, the innermost last."""
    inline: bytes = b""
    """Likewise. It may yet turn out to open a fence."""
    has_opener: bool = False
    line: bytes = b""
    """Its end, so far."""
    is_under_title: bool = False

    @property
    def context(self) -> Context:
        """Of a marker that came next."""
        return self.step(b"<")[1]

    def after(self, piece: bytes) -> "Quotes":
        quotes = self
        for at in range(len(piece)):
            quotes, _ = quotes.step(piece[at : at + 1])
        return quotes

    def step(self, byte: bytes) -> tuple["Quotes", Context]:
        quotes, last = self, self.line[-1:]
        if last in (b"`", b"~") and byte != last:
            quotes = self._after_run(byte)
        elif last == b"." and b"```" in self.inline and _MENTIONS_FENCE.search(self.line):
            quotes = self if self.has_opener else self._replace(inline=b"")
        if quotes.inline and not self.inline and not _is_fence_line(self.line):
            context = Context.CODE_START
        elif quotes.inline or quotes.fences:
            context = Context.CODE
        elif self.line in (b"", b" "):
            context = Context.LINE_START
        else:
            context = Context.TEXT if last.isalnum() or last in b"_-" else Context.WORD_START
        if byte == b"\n":
            return quotes._next_line(), context
        line = self.line[-_LINE_BYTES:] + byte
        has_opener = quotes.has_opener or (self.opener and line.endswith(self.opener))
        return quotes._replace(line=line, has_opener=bool(quotes.inline and has_opener)), context

    def _after_run(self, byte: bytes) -> "Quotes":
        before = self.line.rstrip(self.line[-1:])
        run, text = self.line[len(before) :], self.line + byte
        if self.inline:
            return self._replace(inline=b"") if run == self.inline else self
        if not self.fences:
            is_code = b"`" in run and (len(run) > 2 or not _STRAY_BACKTICK.search(text))
            return self._replace(inline=run) if is_code or _is_fence_line(self.line) else self
        if not run.startswith(self.fences[-1]):
            return self
        if byte.islower() and (_INDENT.fullmatch(before) or before.endswith(b": ")):
            return self._replace(fences=(*self.fences[-_DEEPEST:], run))  # It names a language.
        return self._replace(fences=self.fences[:-1]) if _CLOSES_FENCE.search(text) else self

    def _next_line(self) -> "Quotes":
        fences, line = self.fences, self.line.rstrip()
        if b"`" in self.inline and _OPENS_FENCE.search(line):
            fences = (re.findall(rb"`{3,}", line)[-1],)
        elif b"~" in self.inline and (opening := _OPENS_TILDE_FENCE.fullmatch(line)):
            fences = (self.inline,) if opening[1] or not self.is_under_title else ()
        elif self.inline and self.has_opener and line:
            return self._replace(line=b"")
        return Quotes(self.opener, fences, is_under_title=line[-1:] not in b":.`~")


def _is_fence_line(line: bytes) -> bool:
    return line.endswith((b"```", b"~~~")) and bool(_INDENT.fullmatch(line.rstrip(line[-1:])))


class Match(NamedTuple):
    marker: bytes
    rest: bytes
    """Of the piece in which it ended."""


class Scanner(NamedTuple):
    """Immutable. However a text is cut into pieces, it finds the same."""

    markers: Mapping[Context, list[bytes]]
    """Those that count in each context, sorted."""
    quotes: Quotes
    begun: tuple[tuple[bytes, Context], ...] = ()
    """The endings of the text that may grow into a marker, longest first."""
    matches: tuple[Match, ...] = ()
    """In the last piece."""

    @classmethod
    def of(cls, markers: Mapping[str, Context], opener: str) -> Self:
        """Each marker comes with the first context in which it counts."""
        ordered = sorted((text.encode(), first) for text, first in markers.items() if text)
        counting = {at: [text for text, first in ordered if first <= at] for at in Context}
        return cls(counting, Quotes(opener.encode()))

    @property
    def pending(self) -> bytes:
        return self.begun[0][0] if self.begun else b""

    def feed(self, piece: bytes) -> "Scanner":
        quotes, begun, matches = self.quotes, list(self.begun), []
        for at in range(len(piece)):
            quotes, context = quotes.step(byte := piece[at : at + 1])
            starts, begun = [*begun, (b"", context)], []
            for start, context in starts:
                text, markers = start + byte, self.markers[context]
                index = bisect_left(markers, text)
                if index == len(markers) or not markers[index].startswith(text):
                    continue
                if markers[index] == text:
                    matches.append(Match(text, piece[at + 1 :]))
                    break
                begun.append((text, context))
        return Scanner(self.markers, quotes, tuple(begun), tuple(matches))

    def completions(self) -> Iterator[bytes]:
        """What each marker that has begun still lacks."""
        for text, context in self.begun:
            markers = self.markers[context]
            span = slice(bisect_left(markers, text), bisect_left(markers, text + b"\xff"))
            yield from (marker[len(text) :] for marker in markers[span])
