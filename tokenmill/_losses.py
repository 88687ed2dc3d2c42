"""Warnings of what a call could not do, which point at the caller's own line."""

import sys
import traceback
import warnings
from itertools import takewhile

from server.client.client import Json

_OURS = ("tokenmill.", "server.client.")


def warn(message: str) -> None:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = len([*takewhile(lambda name: name.startswith(_OURS), modules)])
    warnings.warn(message, stacklevel=depth + 1)


def warn_of_loss(names: str) -> None:
    warn(f"Tokenmill loosened or left out: {names}")


def warn_of_unstreamed(event: Json, asked: Json) -> None:
    """A stream has only the first reply's text, with no `raw` to look in."""
    is_limited = asked.keys() & {"max_tokens", "max_completion_tokens"}
    for choice in (choice for choice in event["choices"] if choice["finish_reason"]):
        if dropped := event.get("dropped_messages"):
            warn(f"Tokenmill dropped {dropped} old messages that did not fit.")
        if choice["index"]:
            warn("A stream has only the first of `n` replies. Use `chat`, whose `raw` has all.")
        elif choice["finish_reason"] == "tool_calls" or asked.get("logprobs"):
            warn("A stream leaves out tool calls and logprobs. Use `chat`, whose `raw` has them.")
        elif choice["finish_reason"] == "length" and not is_limited:
            warn("The reply was cut off at the end of the context. Shorten the prompt.")
