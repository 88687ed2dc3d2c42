"""The line from a conversation to its prompt: repair, adapt, fit, render, encode."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from engines.errors import ContextLengthError, invalid_value
from engines.prompts.adapt import adapt
from engines.prompts.conversation import Conversation, Message
from engines.prompts.fit import fewest_tokens, fit
from engines.prompts.images import LoadedImage, refuse_unseen
from engines.prompts.render import Rendering, render
from engines.prompts.repair import repair
from engines.prompts.template import PROBE, PROBES, ChatTemplateError, Template
from engines.prompts.text import ModelText
from engines.prompts.tools import NO_PARAMETERS, definition
from engines.types import PlacedView

_LAST_TURN_TOO_LONG = "Shorten the last message, since only earlier turns can be dropped."
_FOR_FILES = " Its files take tokens too: send only the pages that matter."
_FOR_IMAGES = (
    " Its images take tokens too: send fewer, ask for low detail, or lower max_image_tokens."
)


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    """With the model's image token for each token of a view."""
    views: Sequence[PlacedView]
    conversation: Conversation
    """As the model gets it, with only the tools that it knows of."""
    template: Template
    losses: Sequence[str]
    """The request's fields that did not reach it."""
    dropped_messages: int | None
    """None unless truncation was asked for."""

    @property
    def engine_ids(self) -> tuple[int, ...]:
        """With each view's own ids, by which the cache tells images apart."""
        ids = list(self.ids)
        for placed in self.views:
            ids[placed.start : placed.end] = placed.view.ids
        return tuple(ids)


def prompt_for(asked: Conversation, text: ModelText, *, must_fit: bool = True) -> Prompt:
    """May take long, so run it off the event loop."""
    refuse_unseen(asked, text.spec.name, sees=bool(text.image_input))
    # What `fit` has tried is not done again.
    rendered = cache(lambda tried: render(tried, text))
    encoded = cache(lambda tried: _encode(rendered(tried), tried, text))
    try:
        whole = adapt(repair(asked, text.system), text)
        kept = fit(whole, text, lambda tried: len(encoded(tried)[0]))
        if must_fit and (fewest := fewest_tokens(kept, text)) >= text.context:
            raise too_long(asked, fewest, text.context, exact=False)
        ids, views = encoded(kept)
    except ChatTemplateError as error:
        error.field = asked.wording.of(error.field or "messages")
        raise
    if (most := asked.truncation and asked.truncation.prompt_tokens) and len(ids) > most:
        problem = f"what cannot be dropped has {len(ids)} tokens. Raise it, or shorten the prompt."
        raise invalid_value("truncate_prompt_tokens", problem)
    losses = [*map(asked.wording.of, _losses(kept, rendered(kept), text))]
    dropped = _count_sent(whole) - _count_sent(kept) if asked.truncation else None
    return Prompt(
        tuple(ids), views, _with_known_tools(kept), text.template_for(kept), losses, dropped
    )


def too_long(
    asked: Conversation, tokens: int, context: int, *, exact: bool = True
) -> ContextLengthError:
    wording = asked.wording
    remedy = _LAST_TURN_TOO_LONG if asked.truncation else wording.too_long
    remedy += _FOR_IMAGES * any(image.source for image in asked.images)
    remedy += _FOR_FILES * asked.has_files
    return ContextLengthError(tokens, context, wording.of("messages"), remedy, exact=exact)


def _encode(
    rendering: Rendering, conversation: Conversation, text: ModelText
) -> tuple[list[int], list[PlacedView]]:
    tokenizer = text.tokenizer
    if not (ids := text.encode_text(rendering.text)):
        raise ChatTemplateError("The model's chat template made nothing of these messages.")
    if conversation.template_options.adds_special_tokens:
        ids = [*tokenizer.opening, *ids, *tokenizer.closing]
    while ids[:2] == [tokenizer.bos_id] * 2:
        del ids[0]
    # The text has one image token for each view, which becomes as many as the view has.
    wide, placed, done = list[int](), list[PlacedView](), 0
    for view in (view for image in rendering.images for view in image.views):
        assert text.image_input
        at = ids.index(text.image_input.token_id, done)
        wide += ids[done:at]
        placed.append(PlacedView(len(wide), view))
        wide += [text.image_input.token_id if id_ < 0 else id_ for id_ in view.ids]
        done = at + 1
    return wide + ids[done:], placed


def _count_sent(conversation: Conversation) -> int:
    return sum(bool(message.field) for message in conversation.messages)


def _with_known_tools(conversation: Conversation) -> Conversation:
    tools, found = conversation.tools, {name for _, name in conversation.found_tools}
    known = {name: t for name, t in tools.offered.items() if not t.is_deferred or name in found}
    return replace(conversation, tools=replace(tools, offered=known))


def _losses(conversation: Conversation, rendering: Rendering, text: ModelText) -> Iterator[str]:
    shown = set(map(id, rendering.images))
    for image in conversation.images:
        if isinstance(image, LoadedImage) and id(image) in shown:
            yield from image.losses
        else:
            yield image.field if text.image_input and image.source is not None else image.name
    yield from conversation.tools.losses
    yield from (
        m.field for m, name in conversation.found_tools if name not in conversation.tools.offered
    )
    if rendering.has_changed_roles:
        yield "messages[].role"
    with suppress(ChatTemplateError):
        yield from _unshown(conversation, text)
    variables, template = conversation.template_options.variables, text.template_for(conversation)
    yield from (f"chat_template_kwargs.{name}" for name in variables if not template.reads(name))
    if text.spec.chat_template and conversation.template_options.name is not None:
        yield "chat_template"
    yield from conversation.losses


def _unshown(conversation: Conversation, text: ModelText) -> list[str]:
    """Renders it again with a probe for each part, so that no template needs a rule of its own."""
    fields: list[str] = []

    def probe(field: str) -> str:
        fields.append(field)
        return f"{PROBE}{len(fields) - 1}x"

    def probed(message: Message, expects_thoughts: bool) -> Message:
        said = message.text and probe(message.field)
        thoughts = "messages[].reasoning_content" * expects_thoughts
        return replace(
            message,
            content=f"<system-reminder>{said}</system-reminder>" if message.is_reminder else said,
            thoughts=message.thoughts and probe(thoughts),
            calls=[
                replace(c, arguments={"a": probe("messages[].tool_calls")}) for c in message.calls
            ],
            name=message.name and probe("messages[].name" * (message.role != "tool")),
        )

    # Dropping the thoughts of earlier turns is how a model was trained, and no loss.
    first = conversation.loop_start if text.template_for(conversation).thoughts_place else 0
    messages = [probed(m, index >= first) for index, m in enumerate(conversation.messages)]
    tools = [definition(probe("tools"), "", NO_PARAMETERS) for _ in conversation.tools.shown]
    trial = replace(conversation, messages=messages, tools=replace(conversation.tools, shown=tools))
    seen = set(map(int, PROBES.findall(render(trial, text).text)))
    return [field for number, field in enumerate(fields) if field and number not in seen]
