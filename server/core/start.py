"""From a conversation or a passage to a reply. Whatever can be refused is refused here."""

from dataclasses import replace

from engines.loading.model import LoadedModel
from engines.prompts.conversation import Conversation, Format
from engines.prompts.images import load_images, refuse_unseen
from engines.prompts.prompt import Prompt, prompt_for, too_long
from engines.prompts.text import ModelText
from engines.types import GenerationRequest
from server.core.abilities import can_see, needs_download
from server.core.decoding import Decoding
from server.core.form import loosened, make_form, passage_form
from server.core.passage import Opening, Passage, open_passage
from server.core.reply import Reply
from server.http.exchange import Exchange
from server.http.limits import check_limit
from server.http.wire import DROPPED_MESSAGES_HEADER


async def start(
    exchange: Exchange, name: str, asked: Conversation, decoding: Decoding
) -> tuple[Reply, Prompt]:
    _check_decoding(decoding, exchange)
    _check_size(asked, exchange)
    await _check_sight(asked, exchange, name)
    await _check_template(asked, exchange, name)
    model = await exchange.generator(name)
    prompt = await _prompt(exchange, asked, model.text, must_fit=True)
    compiles = bool(asked.format or asked.tools.offered)
    generation = await exchange.off_loop(
        _generation, prompt.conversation, decoding, prompt, model, exchange, compiles=compiles
    )
    if len(prompt.ids) >= model.text.context:
        raise too_long(asked, len(prompt.ids), model.text.context)
    text_tools = {name for name, tool in asked.tools.offered.items() if tool.takes_text}
    return Reply(exchange, model, generation, text_tools), prompt


async def count(exchange: Exchange, name: str | None, asked: Conversation) -> Prompt:
    """Its prompt, however long. Loads no weights."""
    _check_size(asked, exchange)
    await _check_sight(asked, exchange, name or next(iter(exchange.registry.entries())))
    return await _prompt(exchange, asked, await exchange.registry.text(name), must_fit=False)


async def start_passage(
    exchange: Exchange, name: str, passage: Passage, decoding: Decoding, wanted: Format | None
) -> tuple[Reply, Opening]:
    _check_decoding(decoding, exchange)
    model = await exchange.generator(name)

    def prepare() -> Opening:
        form = passage_form(wanted, model, exchange.owner)
        opening = open_passage(passage, decoding.generation(model, form), model)
        exchange.ignore([*opening.dropped_files, *loosened(form, wanted)])
        return opening

    opening = await exchange.off_loop(prepare, compiles=bool(wanted))
    return Reply(exchange, model, opening.generation), opening


def dropped(prompt: Prompt) -> dict[str, int]:
    """What a reply's body says of truncation."""
    count = prompt.dropped_messages
    return {} if count is None else {"dropped_messages": count}


async def _prompt(
    exchange: Exchange, asked: Conversation, text: ModelText, *, must_fit: bool
) -> Prompt:
    settings = exchange.settings
    if text.sight and asked.images:
        pool, owner = exchange.registry.memory.host, exchange.owner
        most, pixels = settings.max_images, settings.max_image_pixels
        asked = await load_images(
            asked, text.sight, pool, owner, exchange.off_loop, most=most, most_pixels=pixels
        )
    prompt = await exchange.off_loop(lambda: prompt_for(asked, text, must_fit=must_fit))
    exchange.ignore(prompt.unused)
    if prompt.dropped_messages is not None:
        exchange.headers[DROPPED_MESSAGES_HEADER] = str(prompt.dropped_messages)
    return prompt


def _generation(
    asked: Conversation, decoding: Decoding, prompt: Prompt, model: LoadedModel, exchange: Exchange
) -> GenerationRequest:
    form = make_form(asked, prompt, decoding.max_tokens, model, exchange.owner)
    generation = decoding.generation(model, form)
    generation = replace(generation, prompt=prompt.engine_ids, views=tuple(prompt.views))
    if asked.thinking and asked.thinking.is_on and not form.thoughts:
        exchange.ignore([asked.thinking.field])
    exchange.ignore(loosened(form, asked.format, asked.tools))
    if decoding.prediction is not None and not generation.prediction:
        exchange.ignore(["prediction"])
    return generation


async def _check_sight(asked: Conversation, exchange: Exchange, name: str) -> None:
    """Before any weights are loaded for a question that would be refused.

    The prompt checks again, since a load may still find that the model cannot see.
    """
    if asked.images:
        refuse_unseen(asked, name, sees=await can_see(exchange.registry, name))


async def _check_template(asked: Conversation, exchange: Exchange, name: str) -> None:
    """Before any weights are downloaded for a model that cannot chat."""
    if await needs_download(exchange.registry, name):
        text = await exchange.registry.text(name)
        if not text.prompter.can_chat:
            await _prompt(exchange, asked, text, must_fit=False)


def _check_decoding(decoding: Decoding, exchange: Exchange) -> None:
    check_limit(decoding.stops_field, len(decoding.stops), "max_stops", exchange.settings)
    check_limit("top_logprobs", decoding.top_logprobs or 0, "max_top_logprobs", exchange.settings)


def _check_size(asked: Conversation, exchange: Exchange) -> None:
    """Most dialects keep the first instructions apart from their list of messages."""
    turns = len(asked.messages) - (asked.messages[0].role == "system")
    check_limit(asked.wording.of("messages"), turns, "max_messages", exchange.settings)
    check_limit(asked.tools.field, len(asked.tools.offered), "max_tools", exchange.settings)
