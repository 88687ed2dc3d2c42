"""A request's prefixes, told from its JSON alone, and which replicas have computed them."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

from server.apis.anthropic.blocks import BILLING
from server.core.validation import Json

# Every dialect's fields that make a prompt, in about the order of a template.
_FIELDS = (
    *("system", "instructions", "tools", "functions", "input_extra"),
    *("messages", "input", "input_prefix", "prompt", "questions"),
)
# Clients move the first from turn to turn, and turn a list of parts into a plain text as they do.
_NO_TEXT = ("cache_control", "type")
_TURNS = ("messages", "input", "questions")
_LAST_LINES = 256
_MOST_VALUES = 200_000  # The rest of a body is not looked at. No handler has checked it yet.
_LEAST_SHARED = 1000  # Characters. Fewer are read again sooner than a busier replica answers.
_MOST_PREFIXES, _MOST_HOLDERS, _DEEPEST = 100_000, 8, 4096


@dataclass(frozen=True)
class Prefixes:
    digests: list[bytes]
    """Of all that is before the end of each message, and of each of the last one's last lines."""
    sizes: list[int]
    end: int
    """How many of them the next turn will begin with."""

    @classmethod
    def of(cls, body: Json, owner: str) -> Self:
        """Each key has a cache of its own."""
        running, size = _hash(owner, str(body.get("model"))), 0
        digests, sizes = list[bytes](), list[int]()
        if isinstance(previous := body.get("previous_response_id"), str):
            running = _hash(owner, previous)
            digests, sizes = [running.digest()], [size]
        budget = repeat(True, _MOST_VALUES)
        turns = [text for field in _FIELDS for text in _turns(field, body.get(field), budget)]
        *earlier, last = turns or [""]
        *lines, rest = last.rsplit("\n", _LAST_LINES)
        for piece in filter(None, (*earlier, *(f"{line}\n" for line in lines), rest)):
            running.update(piece.encode())
            digests.append(running.digest())
            sizes.append(size := size + len(piece))
        # So that a huge request neither stalls the gateway nor empties its table.
        kept = slice(-_DEEPEST, None)
        return cls(digests[kept], sizes[kept], len(digests[kept]) - bool(rest))


def _hash(*texts: str) -> "hashlib.blake2b":
    return hashlib.blake2b(repr(texts).encode(), digest_size=12)


def _turns(field: str, value: Any, budget: Iterator[bool]) -> list[str]:
    """A text to be continued has no mark at its end, since its last line will grow."""
    members = value[:_MOST_VALUES] if field in _TURNS and isinstance(value, list) else [value]
    texts = filter(None, ("".join(_texts(member, budget)) for member in members))
    is_raw = field in ("input_prefix", "prompt")
    return [text if is_raw and "\n" in text else f"{text}\0\n" for text in texts]


def _texts(root: Any, budget: Iterator[bool]) -> Iterator[str]:
    left = [root]
    for _ in budget:
        match left.pop():
            case str(text):
                yield text[found.end() :] if (found := BILLING.match(text)) else text
            case dict(fields):
                left += map(fields.get, sorted(fields.keys() - _NO_TEXT, reverse=True))
            case list(members):
                left += reversed(members)
            case number if number is not None:
                yield f"{number},"
        if not left:
            return


class Holders:
    """Which replicas have been sent each prefix. It forgets the least recently used."""

    def __init__(self) -> None:
        self._holders = OrderedDict[tuple[bytes, bool], tuple[str, ...]]()
        """By digest, and whether a request ended there."""

    def continued(self, prefixes: Prefixes) -> dict[str, int]:
        """How deep the longest whole request is that it goes on from, for each replica."""
        return self._deepest(enumerate(prefixes.digests[:-1], 1), is_end=True)

    def shared(self, prefixes: Prefixes) -> dict[str, int]:
        """How many of its characters each replica has seen, where that is worth a choice."""
        sized = zip(prefixes.sizes, prefixes.digests, strict=True)
        return self._deepest((own for own in sized if own[0] >= _LEAST_SHARED), is_end=False)

    def note(self, prefixes: Prefixes, replica: str) -> None:
        for depth, digest in enumerate(prefixes.digests, 1):
            self._note((digest, False), replica)
            if depth == prefixes.end:
                self._note((digest, True), replica)

    def note_response(self, owner: str, id_: str, replica: str) -> None:
        self._note((_hash(owner, id_).digest(), True), replica)

    def _deepest(self, digests: Iterable[tuple[int, bytes]], *, is_end: bool) -> dict[str, int]:
        found = dict[str, int]()
        for depth, digest in digests:
            found |= dict.fromkeys(self._holders.get((digest, is_end), ()), depth)
        return found

    def _note(self, key: tuple[bytes, bool], replica: str) -> None:
        others = (own for own in self._holders.pop(key, ()) if own != replica)
        self._holders[key] = (*others, replica)[-_MOST_HOLDERS:]
        if len(self._holders) > _MOST_PREFIXES:
            self._holders.popitem(last=False)
