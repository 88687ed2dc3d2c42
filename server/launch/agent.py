"""What an agent's module is given, and what it gives back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

PATIENCE_SECONDS = 3600
"""Agents give up after five or ten minutes, and a CPU may read their first prompt for longer."""
_USUAL_REPLY, _LONGEST_REPLY = 8192, 32_000


@dataclass(frozen=True)
class Target:
    """A model on a running server."""

    url: str
    key: str = field(repr=False)
    model: str
    context: int
    sees: bool

    @property
    def output(self) -> int:
        """The most tokens in a reply. Agents keep this much of the context free."""
        return min(self.context // 4, max(_USUAL_REPLY, self.context // 8), _LONGEST_REPLY)


@dataclass(frozen=True)
class Invocation:
    flags: Sequence[str]
    """They go before the user's own. Other users can read them, so none holds the key."""
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Agent:
    title: str
    install: str
    least_context: int
    """For its instructions and tools, a reply, and a short conversation."""
    invocation: Callable[[Target, Mapping[str, str], Path], Invocation]
    """From the user's environment, and a private folder that lasts as long as the agent runs."""


def json_file(path: Path, content: object) -> str:
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return str(path)
