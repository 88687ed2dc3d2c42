"""Clients send a thinking block back only if it has a signature. Nothing here is secret."""

from base64 import b64decode, b64encode
from contextlib import suppress

_OURS = "tokenmill:"


def signature(hidden_thoughts: str = "") -> str:
    """It carries the thoughts that a caller asked not to see, for the turns to come."""
    return _OURS + b64encode(hidden_thoughts.encode()).decode()


def thoughts_in(given: str) -> str:
    if given.startswith(_OURS):
        with suppress(ValueError):
            return b64decode(given.removeprefix(_OURS)).decode()
    return ""
