"""The places in which templates look for an earlier reply's thoughts."""

from collections.abc import Callable

from tokenizers_ext.chat.types import Message

FIELD = "reasoning_content"


def _as_field(message: Message) -> Message:
    """As gpt-oss has them. Beside a call it takes words or thoughts, and shows both as thoughts."""
    if message.get("tool_calls"):
        thoughts = "\n\n".join(filter(None, [message[FIELD], message["content"]]))
        return {**message, "thinking": thoughts, "content": ""}
    return {**message, "thinking": message[FIELD]}


def _as_part(message: Message) -> Message:
    """As Mistral's models have them."""
    thoughts = {"type": "thinking", "thinking": message[FIELD]}
    return {**message, "content": [thoughts, {"type": "text", "text": message["content"]}]}


OTHER_PLACES: tuple[Callable[[Message], Message], ...] = (_as_field, _as_part)


def with_preamble(message: Message) -> Message:
    """The text beside its calls becomes the end of its thoughts."""
    texts = filter(None, [message.get(FIELD), message["content"]])
    return {**message, FIELD: "\n\n".join(texts), "content": ""}
