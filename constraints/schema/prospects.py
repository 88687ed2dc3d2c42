"""Whether a string that is still being written can yet meet a pattern."""

from contextlib import suppress
from functools import lru_cache

import regex

from constraints.schema.grammar import PATTERN_PIECE, in_rust

_SECONDS = 0.02
_BOUNDARY = r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))"
# As attempts to read on, which a partial match takes for an open question at the text's end.
_LOOKING_AHEAD = {"$": r"(?![\s\S])", r"\b": _BOUNDARY, r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))"}


def may_yet_match(pattern: str, start: str) -> bool:
    """In doubt, it may."""
    with suppress(regex.error, TimeoutError):
        return bool(_compiled(pattern).search(start, partial=True, timeout=_SECONDS))
    return True


def will_match(pattern: str, start: str) -> bool:
    """Whatever follows. In doubt, it will not."""
    pieces = PATTERN_PIECE.findall(pattern)
    if any(piece in _LOOKING_AHEAD or piece.startswith("(?") for piece in pieces):
        return False
    with suppress(regex.error, TimeoutError):
        return bool(_compiled(pattern).search(start, timeout=_SECONDS))
    return False


@lru_cache(256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    pieces = PATTERN_PIECE.findall(in_rust(pattern))
    text = "".join(_LOOKING_AHEAD.get(piece, piece) for piece in pieces)
    # Only V1 takes a class inside a class. With ASCII, \p would lose its other letters.
    return regex.compile(text, regex.V1 | (0 if regex.search(r"\\[pP]", text) else regex.ASCII))
