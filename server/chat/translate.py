"""A chat request, in the engine's terms."""

from dataclasses import fields, replace

from constraints.json_schema import grammar_for_schema
from constraints.types import Constraint, ConstraintError
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest, Sampling
from server.chat.prompt import Prompt
from server.chat.request import ChatRequest, ResponseFormat
from server.errors import ApiError, invalid_value


def to_generation(chat: ChatRequest, prompt: Prompt, model: LoadedModel) -> GenerationRequest:
    """May take long, so run it off the event loop."""
    return GenerationRequest(
        prompt=prompt.ids,
        sampling=_sampling(chat, model),
        max_tokens=chat.reply_limit,
        stops=tuple(chat.stop),
        constraint=_constraint(chat.response_format, model),
        top_logprobs=chat.top_logprobs if chat.logprobs else None,
        choices=chat.n,
        continues_text=chat.continue_final_message
        and any(p.text for p in chat.messages[-1].content),
    )


def _sampling(chat: ChatRequest, model: LoadedModel) -> Sampling:
    stated = chat.model_dump(include={field.name for field in fields(Sampling)}, exclude_none=True)
    stated["logit_bias"] = {_token_id(key, model): bias for key, bias in chat.logit_bias.items()}
    return replace(model.default_sampling, **stated)


def _token_id(key: str, model: LoadedModel) -> int:
    count = min(len(model.text.tokenizer.token_bytes), model.vocabulary.size)
    if not (key.isdecimal() and len(key) < 10 and int(key) < count):
        problem = f"{key[:40]!r} is no token id of this model. Use ids from 0 to {count - 1}."
        raise invalid_value("logit_bias", problem)
    return int(key)


def _constraint(wanted: ResponseFormat | None, model: LoadedModel) -> Constraint | None:
    if wanted is None or wanted.type == "text":
        return None
    schema = wanted.json_schema.body if wanted.json_schema else {"type": "object"}
    try:
        return model.grammars.compile(grammar_for_schema(schema))
    except ConstraintError as error:
        message = f"The schema cannot be enforced: {str(error)[:500]}. Correct or remove that part."
        raise ApiError(400, "invalid_schema", message, "response_format") from error
