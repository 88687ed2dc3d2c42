"""Follows JSON, byte by byte, that a grammar keeps well-formed. States are immutable."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from constraints.schema.holds import Step

Mode = Literal["between", "string", "escape", "key", "key escape", "word", "ended"]
_SPACE = b" \t\r\n"
_HALF_AN_ESCAPE = re.compile(
    rb"(?<!\\)((?:\\\\)*)(?:\\u[dD][89abAB]\w\w(?:\\u\w{0,3})?|\\u\w{0,3})\Z"
)
_QUOTE, _BACKSLASH = b'"\\'


class Open(NamedTuple):
    """An array or object that has not closed."""

    outer: "Open | None"
    closer: bytes
    start: int
    step: Step | None
    """The current member's index or key. None until its key has been read."""
    whole_until: int
    """The end of its last whole member, or of its bracket."""
    keys: tuple[bytes, ...] = ()
    """As they were written, with their quotes."""


class Closed(NamedTuple):
    """A value that has just ended."""

    inside: Open | None
    start: int
    end: int


class JsonText(NamedTuple):
    text: bytes = b""
    mode: Mode = "between"
    inside: Open | None = None
    start: int = 0
    """Of the string or word that is being read."""
    closed: tuple[Closed, ...] = ()
    """By the last piece."""

    def feed(self, piece: bytes) -> tuple["JsonText", bytes]:
        """The next state, and what is left of the piece once the whole value has ended."""
        text, mode, inside, start = self.text + piece, self.mode, self.inside, self.start
        closed = []

        def close(start: int, end: int) -> Mode:
            nonlocal inside
            closed.append(Closed(inside, start, end))
            inside = inside and inside._replace(whole_until=end)
            return "between" if inside else "ended"

        at = len(self.text)
        while at < len(text) and mode != "ended":
            byte = text[at]
            if mode == "word" and byte in b",]}" + _SPACE:
                mode = close(start, at)
                continue
            at += 1
            if mode in ("escape", "key escape"):
                mode = "string" if mode == "escape" else "key"
            elif mode in ("string", "key") and byte == _BACKSLASH:
                mode = "escape" if mode == "string" else "key escape"
            elif mode == "string" and byte == _QUOTE:
                mode = close(start, at)
            elif mode == "key" and byte == _QUOTE and inside:
                key, mode = text[start:at], "between"
                inside = inside._replace(step=json.loads(key), keys=(*inside.keys, key))
            elif mode != "between" or byte in b":" + _SPACE:
                pass
            elif byte in b"[{":
                is_array = byte == ord("[")
                inside = Open(
                    inside, b"]" if is_array else b"}", at - 1, 0 if is_array else None, at
                )
            elif byte in b"]}" and inside:
                opened, inside = inside.start, inside.outer
                mode = close(opened, at)
            elif byte == ord(",") and inside:
                index = inside.step + 1 if isinstance(inside.step, int) else None
                inside = inside._replace(step=index)
            else:
                is_key = inside and inside.step is None
                mode, start = "key" if is_key else "string" if byte == _QUOTE else "word", at - 1
        return JsonText(text[:at], mode, inside, start, tuple(closed)), text[at:]

    @property
    def in_string(self) -> bool:
        return self.mode not in ("between", "word", "ended")

    def open_values(self) -> Iterator[tuple[list[Step], int]]:
        """The path and start of each value that has begun and not ended, the outermost first."""
        for level in levels(self.inside):
            yield path_to(level.outer), level.start
        if self.mode in ("string", "escape", "word"):
            yield path_to(self.inside), self.start

    def up_to(self, value: Closed) -> bytes:
        """Whole JSON: the text to a value's end, with all that is open there closed."""
        return self.text[: value.end] + b"".join(o.closer for o in reversed(levels(value.inside)))

    def closed_now(self) -> bytes:
        """Whole JSON, from inside a string. Half a character or escape at its end is left out."""
        text = _HALF_AN_ESCAPE.sub(rb"\1", self.text.decode(errors="ignore").encode()) + b'"'
        return self._replace(text=text).up_to(Closed(self.inside, self.start, len(text)))


def levels(inside: Open | None) -> list[Open]:
    """The outermost first."""
    found = []
    while inside:
        found.append(inside)
        inside = inside.outer
    return found[::-1]


def path_to(inside: Open | None) -> list[Step]:
    return [level.step for level in levels(inside) if level.step is not None]
