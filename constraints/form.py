"""The form of a reply: what it may say, and how it divides into thoughts, content and calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from constraints.channels import Channels
from constraints.json_text import JsonText
from constraints.thinking import Thoughts
from constraints.types import Constraint


class CallPart(NamedTuple):
    """More of one call's arguments, as JSON."""

    number: int
    name: str
    arguments: bytes


class Reading(Protocol):
    """Splits a reply's bytes into content and calls. States are immutable."""

    @property
    def json(self) -> JsonText | None:
        """The value that is being written, or that the last piece ended."""

    @property
    def tool(self) -> str | None:
        """Whose arguments `json` is. None for content."""

    @property
    def content(self) -> bytes:
        """What the last piece released."""

    @property
    def calls(self) -> Sequence[CallPart]:
        """What the last piece released."""

    def feed(self, piece: bytes, *, last: bool = False, cut: bool = False) -> "Reading":
        """`cut` says that the last piece is not where the model meant to end."""


@dataclass(frozen=True)
class PlainReading:
    content: bytes = b""
    json = None
    tool = None
    calls = ()

    def feed(self, piece: bytes, *, last: bool = False, cut: bool = False) -> Reading:
        return PlainReading(piece)


@dataclass(frozen=True)
class JsonReading:
    json: JsonText = JsonText()  # noqa: RUF009
    content: bytes = b""
    tool = None
    calls = ()

    def feed(self, piece: bytes, *, last: bool = False, cut: bool = False) -> Reading:
        # Nothing else ends a number that stands alone.
        return JsonReading(self.json.feed(piece + b" " * last)[0], piece)


@dataclass(frozen=True)
class Form:
    constraint: Constraint | None = None
    """Never advanced: each choice works on a fork."""
    reading: Reading = field(default_factory=PlainReading)
    markers: Mapping[int, bytes] = field(default_factory=dict)
    """The special tokens that `reading` must see."""
    thoughts: Thoughts | Channels | None = None
    must_be_whole: bool = False
    """Content that a stop string cuts is not valid."""
    decides_the_end: bool = False
    """A grammar says where the reply ends, so no count of tokens can."""
    keeps_leading_space: bool = False
    """Even where the tokenizer would take it for the start of a text."""
    repeated: bytes = b""
    """The end of the caller's prompt, with which the reply begins. It is not shown again."""
    may_take_back: bool = False
    unknown: Sequence[tuple[str | None, str]] = ()
    """What is not enforced as written: a tool's name or None, and a pointer."""
