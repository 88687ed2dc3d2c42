"""Splits a reply's bytes into content and calls. States are immutable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from constraints.json_text import JsonText


class CallPart(NamedTuple):
    """More of one call's arguments, as JSON."""

    number: int
    name: str
    arguments: bytes


class Reading(Protocol):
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
