"""Arguments in tags, as Qwen's newer models write them, turned into JSON as they come."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json

from constraints.tools.formats import FUNCTION_END, PARAMETER, PARAMETER_END, PYTHON_CONSTANTS
from tokenizers_ext.stops import open_match

TextKinds = Mapping[str | None, frozenset[str]]
"""The JSON types that each argument may have. None stands for those that are not declared."""

_TAG = re.compile(f"{PARAMETER}([^>]*)>\n|{FUNCTION_END}".encode())
_END = PARAMETER_END.encode()
_PYTHONS = {word.encode(): json.dumps(value).encode() for word, value in PYTHON_CONSTANTS.items()}
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')
_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number"}
_TYPES |= {list: "array", dict: "object"}


class TaggedArguments(NamedTuple):
    kinds: TextKinds
    pending: bytes = b""
    types: frozenset[str] | None = None
    """Of the value that is being read."""
    separator: bytes = b"{"

    def feed(self, piece: bytes) -> tuple["TaggedArguments", bytes, bytes]:
        """The next state, more JSON, and what is left of the piece once the arguments end."""
        text, types, separator, out = self.pending + piece, self.types, self.separator, b""
        while True:
            if types is None:
                if not (tag := _TAG.search(text)):
                    break
                text = text[tag.end() :]
                if tag[1] is None:
                    return self, out + (b"{}" if separator == b"{" else b"}"), text
                types = self.kinds.get(tag[1].decode(), self.kinds[None])
                out += b'%s"%s": %s' % (separator, _escaped(tag[1]), b'"' * (types == {"string"}))
                separator = b", "
            value, ended, rest = text.partition(_END)
            if ended:
                out += _escaped(value) + b'"' if types == {"string"} else _typed(value, types)
                text, types = rest, None
                continue
            may_be_pythons = any(word.startswith(text[:1]) for word in _PYTHONS)
            if types == {"string"} or not ("string" in types or may_be_pythons):
                cut = open_match(text, _END)
                out += _escaped(text[:cut]) if "string" in types else text[:cut]
                text = text[cut:]
            break
        return TaggedArguments(self.kinds, text, types, separator), out, b""


def _typed(value: bytes, types: frozenset[str]) -> bytes:
    """Where a string is one of several types, a value is a string unless it reads as another."""
    as_json = _PYTHONS.get(value, value)
    if "string" not in types:
        return as_json
    with suppress(ValueError):
        if _TYPES.get(type(from_json(as_json, allow_inf_nan=False))) in types:
            return as_json
    return b'"%s"' % _escaped(value)


def _escaped(text: bytes) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda byte: json.dumps(byte[0].decode())[1:-1].encode(), text)
