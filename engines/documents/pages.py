"""What is read of a file."""

from dataclasses import dataclass


class DocumentError(Exception):
    """Its message has the cause and the remedy."""


@dataclass(frozen=True)
class Page:
    text: str
    is_scan: bool = False
    """Whether it shows something, and has next to no text."""
    losses: tuple[str, ...] = ()
    """The kinds of things that its text lacks."""
    picture: str | None = None
    """Of a scan, as a JPEG in base64, if that was asked for."""

    @property
    def size(self) -> int:
        return len(self.text) + len(self.picture or "")
