"""A chat request, in the engine's terms."""

from dataclasses import fields, replace

from engines.loading.model import LoadedModel
from engines.types import GenerationRequest, Sampling
from server.chat.form import make_form
from server.chat.prompt import Prompt
from server.chat.request import ChatRequest
from server.errors import invalid_value


def to_generation(chat: ChatRequest, prompt: Prompt, model: LoadedModel) -> GenerationRequest:
    """May take long, so run it off the event loop."""
    return GenerationRequest(
        prompt=prompt.ids,
        sampling=_sampling(chat, model),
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
    tokens = model.text.tokenizer.encode(text)
    if len(tokens) > model.text.context:
        problem = (
            f"it has {len(tokens)} tokens, and a reply at most {model.text.context}. Shorten it."
        )
        raise invalid_value("prediction", problem)
    return tuple(token for token in tokens if token < model.vocabulary.size)


def _sampling(chat: ChatRequest, model: LoadedModel) -> Sampling:
    stated = chat.model_dump(include={field.name for field in fields(Sampling)}, exclude_none=True)
    stated["logit_bias"] = {_token_id(key, model): bias for key, bias in chat.logit_bias.items()}
    if chat.seed == -1:  # As in llama-server and vLLM.
        del stated["seed"]
    return replace(model.default_sampling, **stated)


def _token_id(key: str, model: LoadedModel) -> int:
    count = min(len(model.text.tokenizer.token_bytes), model.vocabulary.size)
    if not (key.isdecimal() and len(key) < 10 and int(key) < count):
        problem = f"{key[:40]!r} is no token id of this model. Use ids from 0 to {count - 1}."
        raise invalid_value("logit_bias", problem)
    return int(key)
