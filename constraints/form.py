"""The form of a reply: what it may say, and how it divides into thoughts, content and calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from constraints.channels import Channels
from constraints.reading import PlainReading, Reading
from constraints.thinking import Thoughts
from constraints.types import Constraint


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
