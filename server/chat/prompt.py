"""A request's conversation, as the ids that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from engines.errors import ContextLengthError
from engines.loading.text import ModelText
from server.chat.messages import Message, PromptFields
from server.errors import ApiError, invalid_value
from server.wire import DROPPED_MESSAGES_HEADER
from tokenizers_ext.chat import types as chat
from tokenizers_ext.chat.truncation import drop_oldest_turns
from tokenizers_ext.errors import ChatTemplateError

# A prompt of more bytes is slow to tokenize, so it may be refused on an estimate.
_QUICK_TO_COUNT = 2**18
_TEMPLATE_BYTES_A_MESSAGE = 32


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    unused: Sequence[str]
    """The request's fields that did not reach it."""
    dropped_messages: int | None
    """None unless truncation was asked for."""

    def report(self) -> dict[str, int]:
        return {} if self.dropped_messages is None else {"dropped_messages": self.dropped_messages}

    def headers(self) -> dict[str, str]:
        return {DROPPED_MESSAGES_HEADER: str(self.dropped_messages)} if self.report() else {}


def make_prompt(fields: PromptFields, text: ModelText, *, must_fit: bool = True) -> Prompt:
    """May take long, so run it off the event loop."""
    try:
        whole = _conversation(fields, text)
        kept = _truncated(whole, fields, text) if fields.truncation == "auto" else whole
        if must_fit and (fewest := _fewest_tokens(kept.messages, text)) >= text.context:
            raise ContextLengthError(fewest, text.context, exact=False)
        ids = tuple(text.prompter.encode(kept))
        unused = list(text.prompter.unused(kept, whole.messages))
    except ChatTemplateError as error:
        raise ApiError(400, "chat_template_error", str(error), error.field) from error
    dropped = len(whole.messages) - len(kept.messages) if fields.truncation == "auto" else None
    return Prompt(ids, unused, dropped)


def _conversation(fields: PromptFields, text: ModelText) -> chat.Conversation:
    starts = fields.add_generation_prompt is not False and not fields.continue_final_message
    conversation = chat.Conversation(
        messages=list(map(_message, fields.messages)),
        tools=[tool.known_fields() for tool in fields.tools],
        chat_template=fields.chat_template or None,
        chat_template_kwargs=fields.chat_template_kwargs,
        add_generation_prompt=starts,
        continue_final_message=fields.continue_final_message,
        add_special_tokens=fields.add_special_tokens,
    )
    if fields.reasoning_effort != "none":
        return conversation
    template = text.prompter.template_for(conversation)
    if template.always_thinks:
        raise invalid_value("reasoning_effort", "this model's template always thinks. Remove it.")
    if fields.chat_template_kwargs.get("enable_thinking"):
        problem = "'none' contradicts 'chat_template_kwargs.enable_thinking'. Remove one."
        raise invalid_value("reasoning_effort", problem)
    switch = {"enable_thinking": False} if template.reads("enable_thinking") else {}
    return replace(conversation, chat_template_kwargs=fields.chat_template_kwargs | switch)


def _message(message: Message) -> dict[str, Any]:
    stated = {key: value for key, value in message.known_fields().items() if value}
    return stated | {"content": "\n".join(part.text for part in message.content)}


def _truncated(
    whole: chat.Conversation, fields: PromptFields, text: ModelText
) -> chat.Conversation:
    reply_room = min(fields.reply_limit or text.context // 8, text.context // 2)
    room = text.context - max(1, reply_room)

    def fits(messages: Sequence[chat.Message]) -> bool:
        return (
            _fewest_tokens(messages, text) <= room
            and len(text.prompter.encode(replace(whole, messages=messages))) <= room
        )

    return replace(whole, messages=drop_oldest_turns(whole.messages, fits))


def _fewest_tokens(messages: Sequence[chat.Message], text: ModelText) -> int:
    """A lower bound, or 0 where an exact count is quick."""
    size = sum(len(message["content"].encode()) for message in messages)
    if size + _TEMPLATE_BYTES_A_MESSAGE * len(messages) <= _QUICK_TO_COUNT:
        return 0
    return max(size // text.tokenizer.longest_token, len(messages))
