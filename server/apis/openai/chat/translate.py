"""A chat request, in the engine's terms."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from engines.generation.stream import DeltaStream
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from server.apis.openai.chat.form import make_form, unused_fields
from server.apis.openai.chat.prompt import Prompt, make_prompt
from server.apis.openai.chat.request import ChatRequest
from server.http.exchange import Exchange

_MOST_CHARACTERS_A_TOKEN = 8


@dataclass(frozen=True)
class Started:
    model: str
    generation: GenerationRequest
    deltas: DeltaStream
    prompt: Prompt
    custom_tools: Collection[str]
    unused: Sequence[str]
    """The request's fields that have no effect, or not their whole one."""


async def start_chat(exchange: Exchange, chat: ChatRequest) -> Started:
    name = await exchange.model_name(chat.model)
    model = await exchange.generator(name)
    prompt = await exchange.off_loop(make_prompt, chat, model.text)
    compiles = bool(chat.output or chat.offered_tools)
    generation = await exchange.off_loop(
        _generation, chat, prompt, model, exchange.owner, compiles=compiles
    )
    unused = await exchange.off_loop(lambda: [*_unused(chat, prompt, generation)])
    custom = {name for name, tool in chat.offered_tools.items() if tool.type == "custom"}
    exchange.record.read(len(prompt.ids))
    deltas = exchange.submit(model.engine.submit, generation)
    return Started(name, generation, deltas, prompt, custom, unused)


def _generation(
    chat: ChatRequest, prompt: Prompt, model: LoadedModel, owner: str
) -> GenerationRequest:
    return replace(
        chat.generation_for(model, make_form(chat, prompt, model, owner), chat.reply_limit),
        prompt=prompt.ids,
        top_logprobs=chat.top_logprobs if chat.logprobs else None,
        prediction=_prediction(chat, model),
    )


def _unused(chat: ChatRequest, prompt: Prompt, generation: GenerationRequest) -> Iterator[str]:
    yield from (*chat.unknown_fields(), *prompt.unused, *unused_fields(chat, generation.form))
    if chat.prediction and not generation.prediction:
        yield "prediction"
    if chat.verbosity != "medium":
        yield "verbosity"


def _prediction(chat: ChatRequest, model: LoadedModel) -> tuple[int, ...]:
    if not (chat.prediction and model.engine.drafts):
        return ()
    text = "".join(part.text or "" for part in chat.prediction.content)
    # No reply gets further than this, and more would be slow to tokenize.
    within_reach = text[: model.text.context * _MOST_CHARACTERS_A_TOKEN]
    return tuple(model.text.tokenizer.encode(within_reach))
