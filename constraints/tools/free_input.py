"""Keeps a custom tool's input to its grammar, inside the quotes or tags that a call puts around it.

Most tokens stand for their own bytes there, so the grammar's mask holds for them. The others
escape, or close the input, and each is tried against the grammar.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cache
from typing import ClassVar, Self

import numpy as np

from constraints.checked import Checked
from constraints.matcher import Matcher
from constraints.pieces import Pieces
from constraints.tools.notations import Notation, Tags
from constraints.tools.reading import CallReading
from constraints.types import Logits, Mask, Wrapper
from tokenizers_ext.stops import open_match

Reach = tuple[bytes, bool]
"""More of the input, and whether it ends there."""


class Wrapping(ABC):
    special: re.Pattern[bytes]
    """In the tokens that may not stand for their own bytes."""
    pending_may_be_text = True

    def __init__(self, pieces: Pieces, opening: str, last_of_opening: str) -> None:
        """`opening` is a regex, from the start of a call's arguments to that of its input."""
        self.pieces = pieces
        self.opening, self.opening_end = re.compile(opening.encode()), last_of_opening.encode()
        self.tries = cache(self._tries)

    @abstractmethod
    def read(self, text: bytes) -> tuple[bytes, bytes | None]:
        """The input so far, and what has no meaning yet, or None once the input has ended."""

    @abstractmethod
    def meanings(self, pending: bytes) -> list[Reach]: ...

    @abstractmethod
    def continues(self, pending: bytes, piece: bytes) -> bool: ...

    def reaches(self, text: bytes) -> list[list[int]]:
        """Token lists, of which the grammar must take one."""
        content, pending = self.read(text)
        end = [min(self.pieces.end_ids)]
        return [
            self.pieces.trie.tokenize_bytes(content + more) + end * ends
            for more, ends in ([(b"", True)] if pending is None else self.meanings(pending))
        ]

    def _tries(self, pending: bytes) -> dict[int, list[list[int]]]:
        return {
            id_: self.reaches(pending + piece)
            for id_, piece in enumerate(self.pieces.bytes)
            if piece and (self.special.search(piece) or self.continues(pending, piece))
        }


class InQuotes(Wrapping):
    special = re.compile(rb'["\\]')
    pending_may_be_text = False
    _ESCAPES: ClassVar = {
        escape.encode(): json.loads(f'"{escape}"').encode()
        for escape in [
            *(f"\\{letter}" for letter in 'ntrbf"\\/'),
            *(f"\\u{code:04{case}}" for code in range(256) for case in "xX"),
        ]
    }
    _STARTS = frozenset(escape[:end] for escape in _ESCAPES for end in range(2, 7))
    _ESCAPE = rb'\\(?:[ntrbf"\\/]|u00[0-9a-fA-F]{2})'
    _PARTS = re.compile(rb'((?:[^"\\]|%b)*)(.*)' % _ESCAPE, re.DOTALL)

    def read(self, text: bytes) -> tuple[bytes, bytes | None]:
        [(body, rest), *_] = self._PARTS.findall(text)
        content = re.sub(
            self._ESCAPE, lambda escape: json.loads(b'"%b"' % escape[0]).encode(), body
        )
        return content, None if rest.startswith(b'"') else rest

    def meanings(self, pending: bytes) -> list[Reach]:
        meant = (text for escape, text in self._ESCAPES.items() if escape.startswith(pending))
        return [(text, False) for text in dict.fromkeys(meant)] if pending else [(b"", False)]

    def continues(self, pending: bytes, piece: bytes) -> bool:
        return bool(pending) and pending + piece[:1] in self._STARTS


class InMarkers(Wrapping):
    def __init__(self, pieces: Pieces, opening: str, last_of_opening: str, end: str) -> None:
        super().__init__(pieces, opening, last_of_opening)
        self._end = end.encode()
        self.special = re.compile(re.escape(self._end[:1]))

    def read(self, text: bytes) -> tuple[bytes, bytes | None]:
        content, ended, _ = text.partition(self._end)
        cut = open_match(text, self._end)
        return (content, None) if ended else (text[:cut], text[cut:])

    def meanings(self, pending: bytes) -> list[Reach]:
        return [(pending, False), (b"", True)] if pending else [(b"", False)]

    def continues(self, pending: bytes, piece: bytes) -> bool:
        return bool(pending) and self._end.startswith((pending + piece)[: len(self._end)])


def wrapping_for(pieces: Pieces, notation: Notation) -> Wrapping:
    if isinstance(notation, Tags):
        last = (notation.value_start or notation.key_end)[-1]
        return InMarkers(pieces, rf"\s*{notation.before_value}", last, notation.value_end)
    quote = notation.quotes[0]
    opening = rf"[^:=]*[:=]\s*{re.escape(quote)}"
    if notation.is_raw:
        return InMarkers(pieces, opening, quote[-1], quote)
    return InQuotes(pieces, opening, quote)


class FreeInputs(Wrapper):
    """Around the constraint of calls, in which such an input is any string, and is never held."""

    _inner: Checked

    def __init__(
        self,
        calls: Checked,
        reading: CallReading,
        grammars: Mapping[str, Matcher],
        wrapping: Wrapping,
    ) -> None:
        self._inner, self._grammars, self._wrapping = calls, grammars, wrapping
        self._readings = [reading]
        """After each of the tokens that may be taken back, and before them."""
        self._before_input: bytes | None = None
        self._input: Matcher | None = None
        self._pending = b""

    @property
    def grammar(self) -> Matcher | None:
        return None if self._input else self._inner.grammar

    def mask(self) -> Mask | None:
        mask = self._inner.mask()
        if not self._input:
            return mask
        if self._before_input is None:
            allowed, tries = self._plain(self._input), self._wrapping.tries(self._pending)
        else:
            allowed, tries = mask.copy(), dict(self._openings(mask, self._before_input))
        for id_, lists in tries.items():
            allowed[id_] = mask[id_] and any(map(self._input.would_take, lists))
        return allowed & mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        piece, before = self._wrapping.pieces.bytes[token], self._readings[-1]
        self._readings.append(reading := before.feed(piece))
        count = self._inner.advance(token, logits)
        del self._readings[len(self._readings) - count :], self._readings[: -1 - self.held]
        if reading.count > before.count and reading.tool in self._grammars and not count:
            self._input, self._before_input = self._grammars[str(reading.tool)].fork(), b""
            piece = reading.after_head
        if self._input:
            self._read(self._input, piece)
        return count

    def fork(self) -> Self:
        twin = super().fork()
        twin._readings = self._readings.copy()
        twin._input = self._input and self._input.fork()
        return twin

    def settle(self) -> None:
        self._inner.settle()

    def _read(self, grammar: Matcher, piece: bytes) -> None:
        if self._before_input is not None:
            self._before_input += piece
            if not (opening := self._wrapping.opening.match(self._before_input)):
                return
            piece, self._before_input = self._before_input[opening.end() :], None
        content, pending = self._wrapping.read(self._pending + piece)
        for token in self._wrapping.pieces.trie.tokenize_bytes(content):
            grammar.advance(token)
        self._input, self._pending = (None, b"") if pending is None else (grammar, pending)

    def _plain(self, grammar: Matcher) -> Mask:
        """For tokens that stand for their own bytes. After one, so does what was pending."""
        pieces = self._wrapping.pieces
        if self._pending:
            grammar = grammar.fork()
            is_text = self._wrapping.pending_may_be_text
            if not (is_text and grammar.follow(pieces.trie.tokenize_bytes(self._pending))):
                return pieces.only([])
        return grammar.mask()

    def _openings(self, mask: Mask, before: bytes) -> Iterator[tuple[int, list[list[int]]]]:
        """The tokens that open the input, and may go on into it."""
        for id_ in np.flatnonzero(mask).tolist():
            piece = self._wrapping.pieces.bytes[id_]
            if self._wrapping.opening_end in piece and (
                opening := self._wrapping.opening.match(before + piece)
            ):
                yield id_, self._wrapping.reaches((before + piece)[opening.end() :])
