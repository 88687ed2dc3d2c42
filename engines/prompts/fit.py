"""Drops the oldest turns and steps of a conversation that is too long for its model.

Every cut changes the prompt from its start, and so costs the whole cache. The cuts therefore lie
about half the room apart, at places that no later message moves.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise

from pydantic_core import to_json

from engines.prompts.conversation import Conversation, Message
from engines.prompts.images import LoadedImage
from engines.prompts.text import ModelText

# A prompt of more bytes is slow to tokenize, so it may be refused on an estimate.
_QUICK_TO_COUNT = 2**18
_TEMPLATE_BYTES = 32  # Around a message or a call.
_SAMPLE_CHARACTERS = 256
_SMALL_TURNS = 64  # In tokens.
_MESSAGES_A_CALL = 4  # The markup of a call and its result takes about as much as theirs.


def fit(
    conversation: Conversation, text: ModelText, count: Callable[[Conversation], int]
) -> Conversation:
    """Instructions, the last question and the last step stay, even if they do not fit."""
    if not (truncation := conversation.truncation):
        return conversation
    context = min(truncation.context or text.context, text.context)
    room = context - max(1, min(truncation.max_tokens or context // 8, context // 2))
    room = min(room, truncation.prompt_tokens or room)
    messages, cuts = conversation.messages, _cuts(conversation.messages)

    @cache
    def after(cut: int) -> Conversation:
        return replace(conversation, messages=_after(messages, cut))

    def fits(cut: int) -> bool:
        return fewest_tokens(after(cut), text) <= room and count(after(cut)) <= room

    if len(cuts) == 1 or fits(0):
        return after(0)
    least = bisect_left(cuts, True, 1, len(cuts) - 1, key=fits)
    if least == len(cuts) - 1:
        return after(cuts[least])
    # What always stays, and what the template adds to a message.
    opening = [m for m in messages[: cuts[1]] if m.is_instruction and not m.continues_loop]
    question, answer = Message("", "user", "a"), Message("", "assistant", "a")
    fixed, longer = (
        count(replace(conversation, messages=[*opening, *turns], continued_by=None))
        for turns in ([question], [replace(question, content="b"), answer, question])
    )
    # Half of a small room may be only two turns, so that every other request would cut.
    stride = max(1, min((room - fixed) * 2 // 3, (room - fixed) // 2 + _SMALL_TURNS))
    offsets = [0, *accumulate(_estimates(conversation, text, (longer - fixed) // 2))]
    for cut, following in pairwise([*cuts[least:], len(messages)]):
        if offsets[following] // stride > offsets[cut] // stride and fits(cut):
            return after(cut)
    return after(cuts[least])


def fewest_tokens(conversation: Conversation, text: ModelText) -> int:
    """A lower bound, or 0 where an exact count is quick."""
    messages = conversation.messages
    calls = [call for message in messages for call in message.calls]
    size = sum(len(message.text.encode()) for message in messages)
    size += sum(len(to_json(call.arguments)) for call in calls)
    count = len(messages) + len(calls)
    if size + _TEMPLATE_BYTES * count <= _QUICK_TO_COUNT:
        return 0
    return max(size // text.tokenizer.longest_token, count)


def _cuts(messages: Sequence[Message]) -> list[int]:
    """The start, and then each later question and each step of a tool loop."""
    first = next((n for n, message in enumerate(messages) if not message.is_instruction), 0)
    return [0] + [
        index
        for index, (before, message) in enumerate(pairwise(messages), 1)
        if index > first
        and (
            (message.is_question and not message.is_reminder)
            or (message.role == "assistant" and message.field and before.ends_step)
        )
    ]


def _after(messages: Sequence[Message], cut: int) -> list[Message]:
    """A step keeps its loop's question. A user's picture may be the tool's, or a new task."""
    asked: list[int] = []
    for index, message in enumerate(messages[: cut + 1]):
        if message.role == "user" and not message.is_reminder:
            asked = [*asked[:1], index] if message.continues_loop else [index]
    return [
        message
        for index, message in enumerate(messages)
        if index >= cut or index in asked or (message.is_instruction and not message.continues_loop)
    ]


def _estimates(conversation: Conversation, text: ModelText, overhead: int) -> list[int]:
    """Each message's tokens, from a sample of it."""
    keeps_thoughts = text.template_for(conversation).keeps_old_thoughts
    first_shown = 0 if keeps_thoughts else conversation.loop_start
    estimates = []
    for index, message in enumerate(conversation.messages):
        calls = [call.name + to_json(call.arguments).decode() for call in message.calls]
        said = "".join([message.text, *calls, message.thoughts * (index >= first_shown)])
        sample = said[:_SAMPLE_CHARACTERS]
        tokens = len(text.tokenizer.encode(sample)) * len(said) // max(1, len(sample))
        layouts = (image.layout for image in message.images if isinstance(image, LoadedImage))
        tokens += sum(layout.view_count * layout.view_tokens for layout in layouts)
        estimates.append(tokens + overhead * (1 + _MESSAGES_A_CALL * len(calls)))
    return estimates
