"""Shortens a conversation by whole turns, the oldest first."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from tokenizers_ext.chat.types import INSTRUCTION_ROLES, Message


def drop_oldest_turns(
    messages: Sequence[Message], fits: Callable[[Sequence[Message]], bool]
) -> Sequence[Message]:
    """As few as make it fit. System messages and the last turn stay, even if they do not."""
    starts = _turn_starts(messages)
    if len(starts) == 1 or fits(messages):
        return messages

    def since(start: int) -> list[Message]:
        return [*(m for m in messages[:start] if m["role"] in INSTRUCTION_ROLES), *messages[start:]]

    dropped = bisect_left(starts, True, 1, len(starts) - 1, key=lambda start: fits(since(start)))
    return since(starts[dropped])


def _turn_starts(messages: Sequence[Message]) -> list[int]:
    """A turn starts with a user's message, unless that stands between a call and its result."""
    starts = []
    awaits_its_call = False
    for index in range(len(messages) - 1, 0, -1):
        message = messages[index]
        if message["role"] == "tool" or message.get("tool_calls"):
            awaits_its_call = message["role"] == "tool"
        elif message["role"] == "user" and not awaits_its_call:
            starts.append(index)
    if starts and all(message["role"] in INSTRUCTION_ROLES for message in messages[: starts[-1]]):
        starts.pop()  # Nothing before it could be dropped.
    return [0, *reversed(starts)]
