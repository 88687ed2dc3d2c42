"""For templates that demand that the user and the assistant take turns."""

from collections.abc import Sequence

from tokenizers_ext.chat.roles import joined
from tokenizers_ext.chat.types import Message

_SILENCE = "…"  # Some refuse an empty message too.


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Joins neighbours of one role, and fills in a turn that is missing. Calls count as no turn."""
    mended: list[Message] = []
    spoke_last, open_calls = "assistant", 0
    for message in messages:
        if message["role"] == "tool" and not open_calls:
            message = {"role": "user", "content": f"A tool returned: {message['content']}"}
        role, calls = message["role"], message.get("tool_calls", ())
        open_calls = open_calls - 1 if role == "tool" else len(calls)
        if role not in ("user", "assistant"):
            mended.append(message)
            continue
        if mended and mended[-1]["role"] == role and not mended[-1].get("tool_calls"):
            message = joined(message, [mended.pop(), message])
            spoke_last = _other(role)
        if role == spoke_last:
            mended.append({"role": _other(role), "content": _SILENCE})
        mended.append(message if calls or message["content"] else {**message, "content": _SILENCE})
        spoke_last = "user" if calls else role
    return mended


def _other(role: str) -> str:
    return "user" if role == "assistant" else "assistant"
