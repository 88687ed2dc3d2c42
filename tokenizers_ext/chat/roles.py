"""System messages, for templates that take none, or only one at the start."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from tokenizers_ext.chat.types import INSTRUCTION_ROLES, Message


def fold_system_messages(messages: Sequence[Message], *, keep_first: bool) -> list[Message]:
    """Each joins the user's message beside it, so that the roles still alternate."""
    first = list(takewhile(lambda m: m["role"] == "system", messages)) if keep_first else []
    folded = [joined(first[0], first)] if first else []
    waiting: list[Message] = []
    for message in messages[len(first) :]:
        if message["role"] == "system":
            waiting.append(message)
        elif waiting and message["role"] == "user":
            folded.append(joined(message, [*waiting, message]))
            waiting = []
        else:
            if message["role"] != "tool":  # Nothing may come between a call and its result.
                _place(waiting, folded)
            folded.append(message)
    _place(waiting, folded)
    return folded


def with_instruction(messages: Sequence[Message], text: str) -> list[Message]:
    """Adds to the system message, or puts one in front."""
    if messages[0]["role"] in INSTRUCTION_ROLES:
        return [joined(messages[0], [messages[0], {"content": text}]), *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def _place(waiting: list[Message], folded: list[Message]) -> None:
    """For those that no user's message follows."""
    if waiting:
        before = [folded.pop()] if folded and folded[-1]["role"] == "user" else []
        folded.append(joined(before[0] if before else {"role": "user"}, [*before, *waiting]))
        waiting.clear()


def joined(into: Message, messages: Iterable[Message]) -> Message:
    return {**into, "content": "\n\n".join(filter(None, (m["content"] for m in messages)))}
