"""Tokenmill's engine as a library: `tokenmill.load(name).chat("Hello!")`."""

from typing import TYPE_CHECKING

from tokenmill._model import Model, load
from tokenmill._types import (
    Classification,
    Error,
    Options,
    Passage,
    Prompt,
    Reply,
    Settings,
    Transcript,
)

__all__ = [
    "Classification",
    "Error",
    "Model",
    "Options",
    "Passage",
    "Prompt",
    "Reply",
    "Settings",
    "Transcript",
    "__version__",
    "load",
]

if TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name):
        if name != "__version__":
            raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
        from importlib.metadata import version  # Slower than all the rest of this import.

        return version("tokenmill")
