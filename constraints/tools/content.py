"""Masks for the content of a reply that may also call tools."""

from collections.abc import Sequence
from functools import cache
from typing import Self

import numpy as np

from constraints.checked import Checked
from constraints.errors import ConstraintError
from constraints.matcher import Matcher
from constraints.pieces import Pieces
from constraints.scanner import Context, Scanner
from constraints.tools.formats import CallFormat
from constraints.tools.free_input import FreeInputs
from constraints.types import Constraint, Logits, Mask, Wrapper

Calls = Checked | FreeInputs


class FreeText(Wrapper):
    """Any text, until a call starts. Unless it is quoted, it has none of the format's markers."""

    _inner: Calls | None = None

    def __init__(
        self,
        format: CallFormat,
        pieces: Pieces,
        starts: dict[str, Context] | None = None,
        calls: Calls | None = None,
    ) -> None:
        """After any of `starts`, the reply keeps to `calls`, which begin with the opener."""
        self._pieces, self._opener = pieces, format.opener.encode()
        self._starts = {start.encode() for start in starts or ()}
        banned = dict.fromkeys(format.all_markers if format.follows_text else (), Context.TEXT)
        self._scanner = Scanner.of(banned | (starts or {}), format.opener)
        self._untouched = calls
        markers = {marker.encode() for marker in format.all_markers}
        holders = pieces.matching(format.marker_pattern)
        self._marker_ids = {id_ for id_ in holders if pieces.bytes[id_] in markers}
        # A token that holds a marker and more is never needed, and would cost a trial every time.
        self._text = pieces.text & ~pieces.only(holders) | pieces.only(self._marker_ids)
        self._banned: dict[object, list[int]] = {}
        """By all that they depend on. Forks share it."""

    def mask(self) -> Mask | None:
        if self._inner:
            return self._inner.mask()
        if (key := (self._scanner.begun, self._scanner.quotes.context)) not in self._banned:
            self._banned[key] = self._find_banned()
        mask = self._text.copy()
        mask[self._banned[key]] = False
        return mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        if self._inner:
            return self._inner.advance(token, logits)
        self._has_ended = token in self._pieces.end_ids
        self._scanner = self._scanner.feed(self._pieces.bytes[token])
        if self._scanner.matches:
            marker, rest = self._scanner.matches[0]
            self._inner = self._past(self._opened(marker), rest)
            assert self._inner, "the mask has tried it"
        return 0

    def _find_banned(self) -> list[int]:
        """Only a token that ends a marker can be."""
        scanner, pieces, opened = self._scanner, self._pieces, cache(self._opened)

        def is_allowed(token: int) -> bool:
            if matches := scanner.feed(pieces.bytes[token]).matches:
                return bool(self._past(opened(matches[0].marker), matches[0].rest))
            return bool(pieces.text[token]) or scanner.quotes.context < Context.TEXT

        tokens = self._marker_ids.union(*map(pieces.starting_with, scanner.completions()))
        return [token for token in tokens if not is_allowed(token)]

    def _opened(self, marker: bytes) -> Calls | None:
        text = self._opener + marker.removeprefix(self._opener)
        return self._past(self._untouched, text) if marker in self._starts else None

    def _past(self, calls: Calls | None, text: bytes) -> Calls | None:
        """A fork that has read the text. None if no call goes on like that."""
        if not calls or (tokens := self._pieces.spell(text)) is None:
            return None
        if calls.grammar and not calls.grammar.would_take(tokens):
            return None
        calls = calls.fork()
        try:
            if any(map(calls.advance, tokens)):
                return None
        except ConstraintError:
            return None
        calls.settle()  # These are not the reply's own tokens, so none can be taken back.
        return calls


class WithoutCallPrefix(Wrapper):
    """Constrained content that never starts as a call does, since it would be read as one."""

    _inner: Constraint

    def __init__(self, content: Constraint, no_call: Matcher) -> None:
        self._inner, self._no_call = content, no_call

    def mask(self) -> Mask | None:
        mask = self._inner.mask()
        return self._no_call.mask() & (True if mask is None else mask)

    def advance(self, token: int, logits: Logits | None = None) -> int:
        if not (count := self._inner.advance(token, logits)):
            self._no_call.advance(token)
        elif count > 1:
            self._no_call.take_back(count - 1)
        return count

    def fork(self) -> Self:
        return type(self)(self._inner.fork(), self._no_call.fork())


class Either:
    """A reply that keeps to any one of several constraints. Its first tokens decide which."""

    def __init__(self, options: Sequence[Constraint]) -> None:
        self._options = list(options)

    @property
    def done(self) -> bool:
        return all(option.done for option in self._options)

    @property
    def held(self) -> int:
        return max(option.held for option in self._options)

    @property
    def grammar(self) -> Matcher | None:
        return self._options[0].grammar if len(self._options) == 1 else None

    def mask(self) -> Mask | None:
        masks = [option.mask() for option in self._options]
        known = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(known) if len(known) == len(masks) else None

    def advance(self, token: int, logits: Logits | None = None) -> int:
        if len(self._options) > 1:
            self._options = [o for o in self._options if (m := o.mask()) is None or m[token]]
        for option in self._options:
            if count := option.advance(token, logits):
                self._options = [option]
                return count
        return 0

    def fork(self) -> Self:
        return type(self)([option.fork() for option in self._options])
