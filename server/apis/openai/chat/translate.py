"""A chat request, in the engine's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    generation: GenerationRequest
    deltas: DeltaStream
    prompt: Prompt
    unused: Sequence[str]
    """The request's fields that have no effect."""


async def start_chat(exchange: Exchange, chat: ChatRequest) -> Started:
    model = await exchange.generator(chat.model)
    prompt = await exchange.off_loop(make_prompt, chat, model.text)
    compiles = bool(chat.output or chat.tools)
    generation = await exchange.off_loop(_generation, chat, prompt, model, compiles=compiles)
    unused = [*chat.unknown_fields(), *prompt.unused, *unused_fields(chat, generation.form)]
    if chat.prediction and not generation.prediction:
        unused.append("prediction")
    exchange.record.read(len(prompt.ids))
    return Started(generation, exchange.submit(model.engine.submit, generation), prompt, unused)


def _generation(chat: ChatRequest, prompt: Prompt, model: LoadedModel) -> GenerationRequest:
    return GenerationRequest(
        prompt=prompt.ids,
        sampling=chat.sampling_for(model),
        max_tokens=chat.reply_limit,
        stops=tuple(chat.stop),
        form=make_form(chat, prompt, model),
        top_logprobs=chat.top_logprobs if chat.logprobs else None,
        choices=chat.n,
        prediction=_prediction(chat, model),
    )


def _prediction(chat: ChatRequest, model: LoadedModel) -> tuple[int, ...]:
    if not (chat.prediction and model.engine.drafts):
        return ()
    text = "".join(part.text for part in chat.prediction.content)
    # No reply gets further than this, and more would be slow to tokenize.
    within_reach = text[: model.text.context * _MOST_CHARACTERS_A_TOKEN]
    return tuple(model.text.tokenizer.encode(within_reach))
