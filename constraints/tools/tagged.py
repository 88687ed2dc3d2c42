"""Arguments in tags, as Qwen's and GLM's models write them, turned into JSON as they come."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json

from constraints.tools.notations import PYTHON_CONSTANTS, Tags
from tokenizers_ext.stops import open_match

TextKinds = Mapping[str | None, frozenset[str]]
"""The JSON types that each argument may have. None stands for those that are not declared."""

PYTHON_WORDS = {
    word.encode(): json.dumps(value).encode() for word, value in PYTHON_CONSTANTS.items()
}
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')
_TYPES = {type(None): "null", bool: "boolean", int: "number", float: "number"}
_TYPES |= {list: "array", dict: "object"}


class TaggedArguments(NamedTuple):
    tags: Tags
    kinds: TextKinds
    pending: bytes = b""
    types: frozenset[str] | None = None
    """Of the value that is being read."""
    separator: bytes = b"{"

    def feed(self, piece: bytes) -> tuple["TaggedArguments", bytes, bytes]:
        """The next state, more JSON, and what is left of the piece once the arguments end."""
        text, types, separator, out = self.pending + piece, self.types, self.separator, b""
        tags, end = self.tags, self.tags.value_end.encode()
        while True:
            if types is None:
                if not (
                    tag := re.search(f"{tags.before_value}|{re.escape(tags.end)}".encode(), text)
                ):
                    break
                text = text[tag.end() :]
                if tag[1] is None:
                    return self, out + (b"{}" if separator == b"{" else b"}"), text
                types = self.kinds.get(tag[1].decode(), self.kinds[None])
                out += b'%s"%s": %s' % (separator, escaped(tag[1]), b'"' * (types == {"string"}))
                separator = b", "
            value, ended, rest = text.partition(end)
            if ended:
                out += escaped(value) + b'"' if types == {"string"} else _typed(value, types)
                text, types = rest, None
                continue
            may_be_pythons = any(word.startswith(text[:1]) for word in PYTHON_WORDS)
            if types == {"string"} or not ("string" in types or may_be_pythons):
                cut = open_match(text, end)
                out += escaped(text[:cut]) if "string" in types else text[:cut]
                text = text[cut:]
            break
        return TaggedArguments(tags, self.kinds, text, types, separator), out, b""


def _typed(value: bytes, types: frozenset[str]) -> bytes:
    """Where a string is one of several types, a value is a string unless it reads as another."""
    as_json = PYTHON_WORDS.get(value, value)
    if "string" not in types:
        return as_json
    with suppress(ValueError):
        if _TYPES.get(type(from_json(as_json, allow_inf_nan=False))) in types:
            return as_json
    return b'"%s"' % escaped(value)


def escaped(text: bytes) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda byte: json.dumps(byte[0].decode())[1:-1].encode(), text)
