"""Mends what would be wrong with a conversation under any template."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from engines.prompts.conversation import Conversation, Message, ToolCall

_MISSING = Message("", "tool", "(no result)")


def repair(conversation: Conversation, default_system: str) -> Conversation:
    messages = list(_with_loops_marked(_results_after_their_calls(conversation.messages)))
    if default_system and not any(message.is_instruction for message in messages):
        messages.insert(0, Message("system", "system", default_system))
    return replace(conversation, messages=messages)


def _with_loops_marked(messages: Sequence[Message]) -> Iterator[Message]:
    """Agents follow a result with instructions, reminders, or the picture that the tool took."""
    follows_result = False
    for message in messages:
        is_pictured = message.role == "user" and bool(message.images)
        continues_loop = follows_result and (
            message.is_instruction or message.is_reminder or is_pictured
        )
        follows_result = continues_loop or message.role == "tool"
        yield replace(message, continues_loop=True) if continues_loop else message


@dataclass
class _Step:
    message: Message
    results: dict[int, Message] = field(default_factory=dict)
    """By the index of their call."""

    def open_calls(self) -> Iterator[tuple[int, ToolCall]]:
        return ((n, call) for n, call in enumerate(self.message.calls) if n not in self.results)

    def likeliest_call(self, result: Message) -> int | None:
        """Where ids are missing or repeated, the name and the order are all that there is."""
        fitting = [
            (call.name != result.name, index)
            for index, call in self.open_calls()
            if not (result.call_id and call.id) or call.id == result.call_id
        ]
        return min(fitting)[1] if fitting else None

    def messages(self) -> Iterator[Message]:
        yield self.message
        for index in range(max(self.results, default=-1) + 1):
            call, result = self.message.calls[index], self.results.get(index, _MISSING)
            yield replace(result, name=result.name or call.name, call_id=call.id)


def _results_after_their_calls(messages: Sequence[Message]) -> list[Message]:
    """Most templates show no ids, so a result is known only by its place. A lone one stays put."""
    steps: list[_Step] = []
    waiting: dict[str | None, tuple[_Step, int]] = {}
    latest: _Step | None = None
    for message in messages:
        if message.role == "tool":
            id_ = message.call_id
            if id_ and id_ in waiting and waiting[id_][1] not in waiting[id_][0].results:
                step, index = waiting[id_]
                step.results[index] = message
                continue
            if latest and (first := latest.likeliest_call(message)) is not None:
                latest.results[first] = message
                continue
        steps.append(step := _Step(message))
        if message.calls:
            latest = step
            waiting |= {call.id: (step, n) for n, call in reversed([*step.open_calls()])}
        elif message.role == "assistant":  # It has answered without them.
            latest = None
    return [message for step in steps for message in step.messages()]
