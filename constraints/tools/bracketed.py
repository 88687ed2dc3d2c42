"""Arguments in Python's or Gemma's notation, turned into JSON as they come."""

import re
from typing import NamedTuple

from constraints.tools.notations import Brackets
from constraints.tools.tagged import PYTHON_WORDS, escaped
from tokenizers_ext.stops import open_match

_BARE_KEY = re.compile(rb"([^\s:=]+)\s*(?=[:=])")
_PLAIN = re.compile(rb"[^\\]*")
_AS_JSON = {b"(": b"{", b")": b"}", b",": b", ", b":": b": ", b"=": b": "}


class BracketedArguments(NamedTuple):
    notation: Brackets
    pending: bytes = b""
    open_brackets: bytes = b""
    quote: bytes = b""
    """Of the string that is being read."""
    awaits_key: bool = False

    def feed(self, piece: bytes) -> tuple["BracketedArguments", bytes, bytes]:
        """The next state, more JSON, and what is left of the piece once the arguments end."""
        state, out = self._replace(pending=self.pending + piece), b""
        while state.pending:
            after, more = state._in_string() if state.quote else state._between_strings()
            if after == state:
                break
            state, out = after, out + more
            if more and not state.open_brackets:
                return state, out, state.pending
        return state, out, b""

    def _in_string(self) -> tuple["BracketedArguments", bytes]:
        text = self.pending
        if text.startswith(self.quote):
            return self._replace(pending=text[len(self.quote) :], quote=b""), b'"'
        if text.startswith(b"\\") and not self.notation.is_raw:
            if len(text) < 2:
                return self, b""
            return self._replace(pending=text[2:]), b"'" if text[1:2] == b"'" else text[:2]
        plain = text if self.notation.is_raw else _PLAIN.findall(text)[0]
        end = plain.find(self.quote) if self.quote in plain else open_match(plain, self.quote)
        return self._replace(pending=text[end:]), escaped(text[:end])

    def _between_strings(self) -> tuple["BracketedArguments", bytes]:
        text, first = self.pending, self.pending[:1]
        if first.isspace():
            return self._replace(pending=text.lstrip()), b""
        for quote in map(str.encode, self.notation.quotes):
            if text.startswith(quote):
                return self._replace(
                    pending=text[len(quote) :], quote=quote, awaits_key=False
                ), b'"'
            if quote.startswith(text):
                return self, b""
        if self.awaits_key and first not in b")}":
            if not (key := _BARE_KEY.match(text)):
                return self, b""
            return self._replace(pending=text[key.end() :], awaits_key=False), b'"%s"' % key[1]
        for word, as_json in PYTHON_WORDS.items():
            if text.startswith(word):
                return self._replace(pending=text[len(word) :]), as_json
            if word.startswith(text):
                return self, b""
        brackets = self.open_brackets[: -1 if first in b")]}" else None] + first * (first in b"([{")
        awaits_key = first in b"({," and not brackets.endswith(b"[")
        return BracketedArguments(self.notation, text[1:], brackets, b"", awaits_key), _AS_JSON.get(
            first, first
        )
