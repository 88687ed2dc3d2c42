"""Most templates show no ids, so a result is known only by its place among the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tokenizers_ext.chat.types import Message

_MISSING = "(no result)"


@dataclass
class _Turn:
    message: Message
    results: dict[int, Message] = field(default_factory=dict)
    """By the index of their call."""

    def open_calls(self) -> Iterator[tuple[int, Message]]:
        calls = enumerate(self.message.get("tool_calls", ()))
        return ((index, call) for index, call in calls if index not in self.results)

    def messages(self) -> Iterator[Message]:
        yield self.message
        for index in range(max(self.results, default=-1) + 1):
            call = self.message["tool_calls"][index]
            result = self.results.get(index, {"role": "tool", "content": _MISSING})
            yield {"name": call["function"]["name"], **result, "tool_call_id": call.get("id")}


def in_the_order_of_their_calls(messages: Sequence[Message]) -> list[Message]:
    """Each straight after the message that made its call. One that has no call stays in place."""
    turns: list[_Turn] = []
    waiting: dict[str | None, tuple[_Turn, int]] = {}
    latest: _Turn | None = None
    for message in messages:
        if message["role"] == "tool":
            id_ = message.get("tool_call_id")
            if id_ and id_ in waiting and waiting[id_][1] not in waiting[id_][0].results:
                turn, index = waiting[id_]
                turn.results[index] = message
                continue
            # Where ids are missing or repeated, the order is all that there is.
            calls = latest.open_calls() if latest else iter(())
            fitting = (n for n, call in calls if not id_ or call.get("id") in (None, id_))
            if latest and (first := next(fitting, None)) is not None:
                latest.results[first] = message
                continue
        turns.append(turn := _Turn(message))
        if message.get("tool_calls"):
            latest = turn
            waiting |= {call.get("id"): (turn, n) for n, call in reversed([*turn.open_calls()])}
        elif message["role"] == "assistant":  # It has answered without them.
            waiting, latest = {}, None
    return [message for turn in turns for message in turn.messages()]
