"""A request's conversation, as the ids that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from constraints.tools.formats import CallFormat
from engines.errors import ContextLengthError
from engines.loading.text import ModelText
from server.apis.openai.chat.fields import PromptFields
from server.apis.openai.chat.instructions import Instructions
from server.http.errors import ApiError
from server.http.wire import DROPPED_MESSAGES_HEADER
from tokenizers_ext.chat import types as chat
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.truncation import drop_oldest_turns
from tokenizers_ext.errors import ChatTemplateError

# A prompt of more bytes is slow to tokenize, so it may be refused on an estimate.
_QUICK_TO_COUNT = 2**18
_TEMPLATE_BYTES_A_MESSAGE = 32


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    template: Template
    call_format: CallFormat | None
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
        kept = whole = _conversation(fields)
        instructions = Instructions(fields, whole, text)
        if fields.truncation == "auto":
            kept = _truncated(whole, instructions, fields.reply_limit, text)
        if must_fit and (fewest := _fewest_tokens(kept.messages, text)) >= text.context:
            raise ContextLengthError(fewest, text.context, exact=False)
        final = instructions.apply(kept)
        ids = tuple(text.prompter.encode(final))
        unused = [
            *text.prompter.unused(kept, whole.messages, instructions.apply),
            *instructions.unused(),
        ]
    except ChatTemplateError as error:
        raise ApiError(400, "chat_template_error", str(error), error.field) from error
    dropped = len(whole.messages) - len(kept.messages) if fields.truncation == "auto" else None
    return Prompt(ids, text.prompter.template_for(final), instructions.call_format, unused, dropped)


def _conversation(fields: PromptFields) -> chat.Conversation:
    messages, continues = [m.for_template() for m in fields.messages], fields.continues_text
    starts = fields.add_generation_prompt is not False and not continues
    if fields.continue_final_message and not continues and len(messages) > 1:
        messages.pop()  # Templates trim an empty message's header. A new one is the same.
        starts = True
    return chat.Conversation(
        messages=messages,
        tools=[tool.for_template() for tool in fields.offered_tools.values()],
        chat_template=fields.chat_template or None,
        chat_template_kwargs=fields.chat_template_kwargs,
        add_generation_prompt=starts,
        continue_final_message=continues,
        add_special_tokens=fields.add_special_tokens,
    )


def _truncated(
    whole: chat.Conversation, instructions: Instructions, reply_limit: int | None, text: ModelText
) -> chat.Conversation:
    reply_room = min(reply_limit or text.context // 8, text.context // 2)
    room = text.context - max(1, reply_room)

    def fits(messages: Sequence[chat.Message]) -> bool:
        return (
            _fewest_tokens(messages, text) <= room
            and len(text.prompter.encode(instructions.apply(replace(whole, messages=messages))))
            <= room
        )

    return replace(whole, messages=drop_oldest_turns(whole.messages, fits))


def _fewest_tokens(messages: Sequence[chat.Message], text: ModelText) -> int:
    """A lower bound, or 0 where an exact count is quick."""
    size = sum(len(message["content"].encode()) for message in messages)
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    size += sum(len(to_json(call["arguments"])) for call in calls)
    count = len(messages) + len(calls)
    if size + _TEMPLATE_BYTES_A_MESSAGE * count <= _QUICK_TO_COUNT:
        return 0
    return max(size // text.tokenizer.longest_token, count)
