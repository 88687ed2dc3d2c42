"""From a conversation or a text to a reply. Whatever can be refused is refused here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from engines.loading.model import LoadedModel
from engines.prompts.conversation import Conversation, ReplyFormat
from engines.prompts.images import load_images, refuse_unseen
from engines.prompts.prompt import Prompt, prompt_for, too_long
from engines.prompts.text import ModelText
from engines.prompts.tools import ToolSet
from engines.types import GenerationRequest
from server.core.abilities import needs_download, planned
from server.core.attachments import with_files_read
from server.core.context import RequestContext
from server.core.decoding import Decoding, loosened, make_form, text_form
from server.core.limits import check_limit
from server.core.reply import Reply
from server.core.text_prompt import EncodedPrompt, TextPrompt, encode_prompt


async def start(
    request: RequestContext, name: str, asked: Conversation, decoding: Decoding
) -> Reply:
    _check_decoding(decoding, request)
    model, asked = await ready(request, name, asked)
    decoding = _with_default_limit(decoding, model)
    prompt = await _prompt(request, asked, model.text, must_fit=True)
    make = partial(_generation, decoding, prompt, model, request)
    generation = await request.off_loop(make, compiles=bool(asked.format or asked.tools.offered))
    if len(prompt.ids) >= model.text.context:
        raise too_long(asked, len(prompt.ids), model.text.context)
    text_tools = {name for name, tool in asked.tools.offered.items() if tool.takes_text}
    return Reply(request, model, generation, text_tools)


async def ready(
    request: RequestContext, name: str, asked: Conversation
) -> tuple[LoadedModel, Conversation]:
    """With its files read and its images loaded."""
    asked = await _checked(request, name, asked)
    await _check_template(asked, request, name)
    model = await request.generator(name)
    return model, await _with_images(request, asked, model.text)


async def count(request: RequestContext, name: str | None, asked: Conversation) -> Prompt:
    """Its prompt, however long. Loads no weights."""
    asked = await _checked(request, name or next(iter(request.registry.entries())), asked)
    text = await request.registry.text(name)
    return await _prompt(request, await _with_images(request, asked, text), text, must_fit=False)


async def encode_texts(
    request: RequestContext,
    name: str,
    prompts: Sequence[TextPrompt],
    decoding: Decoding,
    wanted: ReplyFormat | None,
) -> tuple[LoadedModel, list[EncodedPrompt]]:
    """Each is then ready for a `Reply`."""
    _check_decoding(decoding, request)
    model = await request.generator(name)
    decoding = _with_default_limit(decoding, model)

    def encode() -> list[EncodedPrompt]:
        form = text_form(wanted, model, request.owner)
        shared = decoding.generation(model, form)
        encoded = [encode_prompt(prompt, shared, model) for prompt in prompts]
        request.ignore(field for each in encoded for field in each.dropped_files)
        request.ignore(loosened(form, wanted, ToolSet()))
        request.ignore(decoding.overruled(shared))
        return encoded

    encoded = await request.off_loop(encode, compiles=bool(wanted))
    if wanted and wanted.description:
        request.ignore([wanted.description_field])
    return model, encoded


def dropped(request: RequestContext) -> dict[str, int]:
    """What a reply's body says of truncation."""
    count = request.dropped_messages
    return {} if count is None else {"dropped_messages": count}


async def _checked(request: RequestContext, name: str, asked: Conversation) -> Conversation:
    _check_size(asked, request)
    asked = await with_files_read(request, name, asked)
    await _check_image_input(asked, request, name)
    return asked


async def _with_images(
    request: RequestContext, asked: Conversation, text: ModelText
) -> Conversation:
    if not (text.image_input and asked.images):
        return asked
    pool, limits = request.registry.memory.host, request.settings
    load = partial(load_images, most=limits.max_images, most_pixels=limits.max_image_pixels)
    return await load(asked, text.image_input, pool, request.owner, request.off_loop)


async def _prompt(
    request: RequestContext, asked: Conversation, text: ModelText, *, must_fit: bool
) -> Prompt:
    prompt = await request.off_loop(lambda: prompt_for(asked, text, must_fit=must_fit))
    request.ignore(prompt.losses)
    request.dropped_messages = prompt.dropped_messages
    return prompt


def _with_default_limit(decoding: Decoding, model: LoadedModel) -> Decoding:
    is_open = decoding.max_tokens is None and not decoding.states_limit
    if is_open and (limit := model.text.spec.max_tokens):
        return replace(decoding, max_tokens=max(limit, decoding.min_tokens))
    return decoding


def _generation(
    decoding: Decoding, prompt: Prompt, model: LoadedModel, request: RequestContext
) -> GenerationRequest:
    asked = prompt.conversation
    form = make_form(prompt, decoding.max_tokens, model, request.owner)
    generation = decoding.generation(model, form)
    generation = replace(generation, prompt=prompt.engine_ids, views=tuple(prompt.views))
    if asked.thinking and asked.thinking.is_on and not form.thoughts:
        request.ignore([asked.thinking.field])
    request.ignore(loosened(form, asked.format, asked.tools))
    request.ignore(decoding.overruled(generation))
    if decoding.prediction is not None and not generation.prediction:
        request.ignore(["prediction"])
    return generation


async def _check_image_input(asked: Conversation, request: RequestContext, name: str) -> None:
    """Before any weights are loaded for a question that would be refused.

    The prompt checks again, since a load may still find that the model cannot see.
    """
    if asked.images:
        refuse_unseen(asked, name, sees=(await planned(request.registry, name)).sees)


async def _check_template(asked: Conversation, request: RequestContext, name: str) -> None:
    """Before any weights are downloaded for a model that cannot chat."""
    if await needs_download(request.registry, name):
        text = await request.registry.text(name)
        if not text.templates.can_chat:
            await _prompt(request, asked, text, must_fit=False)


def _check_decoding(decoding: Decoding, request: RequestContext) -> None:
    check_limit(decoding.stops_field, len(decoding.stops), "max_stops", request.settings)
    check_limit("top_logprobs", decoding.top_logprobs or 0, "max_top_logprobs", request.settings)


def _check_size(asked: Conversation, request: RequestContext) -> None:
    """Most dialects keep the first instructions apart from their list of messages."""
    turns = len(asked.messages) - (asked.messages[0].role == "system")
    check_limit(asked.wording.of("messages"), turns, "max_messages", request.settings)
    check_limit(asked.tools.field, len(asked.tools.offered), "max_tools", request.settings)
