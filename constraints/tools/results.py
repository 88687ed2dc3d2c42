"""Most templates show no ids, so a result is known only by its place among the others."""

from collections import deque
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

    def likeliest_call(self, result: Message) -> int | None:
        """Where ids are missing or repeated, the name and the order are all that there is."""
        id_ = result.get("tool_call_id")
        fitting = [
            (call["function"]["name"] != result.get("name"), index)
            for index, call in self.open_calls()
            if not id_ or call.get("id") in (None, id_)
        ]
        return min(fitting)[1] if fitting else None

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
            if latest and (first := latest.likeliest_call(message)) is not None:
                latest.results[first] = message
                continue
        turns.append(turn := _Turn(message))
        if message.get("tool_calls"):
            latest = turn
            waiting |= {call.get("id"): (turn, n) for n, call in reversed([*turn.open_calls()])}
        elif message["role"] == "assistant":  # It has answered without them.
            latest = None
    return [message for turn in turns for message in turn.messages()]


def one_call_a_turn(ordered: Sequence[Message]) -> Iterator[Message]:
    """Each call is followed by its own result."""
    later: deque[Message] = deque()
    for message in ordered:
        if message["role"] != "tool":
            yield from later
            calls = message.get("tool_calls", ())
            later = deque(
                {"role": "assistant", "content": "", "tool_calls": [c]} for c in calls[1:]
            )
            yield {**message, "tool_calls": calls[:1]} if calls else message
            continue
        yield message
        if later:
            yield later.popleft()
    yield from later
