"""For templates that demand that the user and the assistant take turns."""

from collections.abc import Iterator, Sequence

from tokenizers_ext.chat.roles import joined
from tokenizers_ext.chat.types import Message

_SILENCE = "…"  # Some refuse an empty message too.


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Joins neighbours of one role, and fills in a turn that is missing. Calls count as no turn."""
    mended: list[Message] = []
    spoke_last = "assistant"
    for message in without_lone_results(messages):
        role, calls = message["role"], message.get("tool_calls", ())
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


def without_lone_results(messages: Sequence[Message]) -> Iterator[Message]:
    """One that has no call becomes the user's."""
    open_calls = 0
    for message in messages:
        if message["role"] == "tool" and not open_calls:
            message = {"role": "user", "content": f"A tool returned: {message['content']}"}
        is_result = message["role"] == "tool"
        open_calls = open_calls - 1 if is_result else len(message.get("tool_calls", ()))
        yield message


def _other(role: str) -> str:
    return "user" if role == "assistant" else "assistant"
