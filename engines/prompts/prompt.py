"""A conversation, as the ids that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from constraints.tools.formats import CallFormat
from engines.errors import ContextLengthError, RequestError
from engines.loading.text import ModelText
from engines.prompts.conversation import Conversation, Message, Truncation
from engines.prompts.images import Gallery, ImageLimits, ShownImage, losses, refuse_unseen
from engines.prompts.instructions import Instructions
from engines.prompts.templating import for_template
from tokenizers_ext.chat import types as chat
from tokenizers_ext.chat.template import Template
from tokenizers_ext.chat.truncation import drop_oldest_turns
from tokenizers_ext.errors import ChatTemplateError

# A prompt of more bytes is slow to tokenize, so it may be refused on an estimate.
_QUICK_TO_COUNT = 2**18
_TEMPLATE_BYTES_A_MESSAGE = 32

_Encoded = tuple[list[int], list[ShownImage]]

_LAST_TURN_TOO_LONG = "Shorten the last message, since only earlier turns can be dropped."
_FOR_IMAGES = (
    " Its images take tokens too: send fewer, ask for low detail, or lower max_image_tokens."
)


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    """With the model's image token for each token of an image."""
    images: Sequence[ShownImage]
    template: Template
    call_format: CallFormat | None
    unused: Sequence[str]
    """The request's fields that did not reach it."""
    dropped_messages: int | None
    """None unless truncation was asked for."""


def prompt_for(
    asked: Conversation, text: ModelText, settings: ImageLimits, *, must_fit: bool = True
) -> Prompt:
    """May take long, so run it off the event loop."""
    if text.system and not any(m.role in ("system", "developer") for m in asked.messages):
        asked = replace(asked, messages=[Message("system", "system", text.system), *asked.messages])
    refuse_unseen(asked, text.spec.name, sees=bool(text.sight))
    gallery = Gallery(asked, text.sight, settings) if text.sight and asked.images else None
    try:
        return _prompt_for(asked, text, gallery, must_fit)
    except ChatTemplateError as error:
        field = asked.wording.of(error.field)
        raise RequestError("chat_template_error", str(error), field) from error


def too_long(
    asked: Conversation, tokens: int, context: int, *, exact: bool = True
) -> ContextLengthError:
    wording = asked.wording
    remedy = _LAST_TURN_TOO_LONG if asked.truncation else wording.too_long
    remedy += _FOR_IMAGES * any(image.source for image in asked.images)
    return ContextLengthError(tokens, context, wording.of("messages"), remedy, exact=exact)


def _prompt_for(
    asked: Conversation, text: ModelText, gallery: Gallery | None, must_fit: bool
) -> Prompt:
    kept = whole = for_template(asked, gallery)
    instructions = Instructions(asked, whole, text)
    by_count: dict[int, _Encoded] = {}

    def encode(messages: Sequence[chat.Message]) -> _Encoded:
        """What truncation has tried is not encoded again."""
        if len(messages) not in by_count:
            final = instructions.apply(replace(whole, messages=messages))
            ids, numbers = text.prompter.encode_with_images(final)
            by_count[len(messages)] = gallery.widen(ids, numbers) if gallery else (ids, [])
        return by_count[len(messages)]

    if asked.truncation:
        room = _room(asked.truncation, asked.truncation.max_tokens, text)

        def fits(messages: Sequence[chat.Message]) -> bool:
            if _fewest_tokens(messages, text) > room or (
                gallery and gallery.are_too_many(messages)
            ):
                return False
            return len(encode(messages)[0]) <= room

        kept = replace(whole, messages=drop_oldest_turns(whole.messages, fits))
    if gallery:
        gallery.check(kept.messages)
    if must_fit and (fewest := _fewest_tokens(kept.messages, text)) >= text.context:
        raise too_long(asked, fewest, text.context, exact=False)
    (ids, images), final = encode(kept.messages), instructions.apply(kept)
    sent = dict(zip(map(id, whole.messages), asked.messages, strict=True))
    unused = [
        *losses((image for m in kept.messages for image in sent[id(m)].images), images),
        *asked.tools.losses,
        *(sent[id(message)].field for message in text.prompter.unshown(kept, instructions.apply)),
        *map(asked.wording.of, text.prompter.unused(final)),
        *instructions.unused(),
    ]
    dropped = len(whole.messages) - len(kept.messages) if asked.truncation else None
    template = text.prompter.template_for(final)
    return Prompt(tuple(ids), images, template, instructions.call_format, unused, dropped)


def _room(truncation: Truncation, reply_limit: int | None, text: ModelText) -> int:
    context = min(truncation.context or text.context, text.context)
    return context - max(1, min(reply_limit or context // 8, context // 2))


def _fewest_tokens(messages: Sequence[chat.Message], text: ModelText) -> int:
    """A lower bound, or 0 where an exact count is quick."""
    size = sum(len(message["content"].encode()) for message in messages)
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    size += sum(len(to_json(call["arguments"])) for call in calls)
    count = len(messages) + len(calls)
    if size + _TEMPLATE_BYTES_A_MESSAGE * count <= _QUICK_TO_COUNT:
        return 0
    return max(size // text.tokenizer.longest_token, count)
