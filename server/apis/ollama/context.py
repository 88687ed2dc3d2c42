"""/api/generate's `context`: the conversation so far, as numbers that its caller sends back.

Each turn is its tokens and then a mark for its role, which is no token. So the next prompt goes
through the template as a whole, and the count is close to that of the tokens.
"""

from collections.abc import Sequence

from engines.prompts.conversation import Message, Role
from engines.prompts.text import ModelText

_ROLES: tuple[Role, ...] = ("system", "user", "assistant")


def write_context(messages: Sequence[Message], text: ModelText) -> list[int]:
    first_mark = len(text.tokenizer.token_bytes)
    return [
        number
        for message in messages
        for number in (
            *text.prompter.encode_text(message.text),
            first_mark + _ROLES.index(message.role),
        )
    ]


def count_turns(numbers: Sequence[int], text: ModelText) -> int:
    first_mark = len(text.tokenizer.token_bytes)
    return sum(first_mark <= number < first_mark + len(_ROLES) for number in numbers)


def read_context(numbers: Sequence[int], text: ModelText) -> list[Message] | None:
    """None if another server wrote it, or a model with another size of vocabulary."""
    first_mark = len(text.tokenizer.token_bytes)
    messages, start = [], 0
    for at, number in enumerate(numbers):
        if not 0 <= number < first_mark + len(_ROLES):
            return None
        if number >= first_mark:
            said = text.tokenizer.decode(numbers[start:at])
            messages.append(Message("context", _ROLES[number - first_mark], said))
            start = at + 1
    return messages if start == len(numbers) else None
