"""Text that must stay text, colours and tables."""

import os
import re
import sys
from collections.abc import Sequence
from typing import TextIO

# A reply or a name must not move the cursor or retitle the window.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    return _CONTROL.sub("", text)


def has_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    return bool(os.environ.get("FORCE_COLOR")) or stream.isatty()


def aside(text: str, end: str = "\n") -> None:
    """What is no part of a reply: dim, and on standard error."""
    shown = f"\x1b[2m{harmless(text)}\x1b[0m" if has_colour(sys.stderr) else harmless(text)
    print(shown, end=end, file=sys.stderr, flush=True)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(harmless("  ".join(map(str.ljust, row, widths)).rstrip()), flush=True)
