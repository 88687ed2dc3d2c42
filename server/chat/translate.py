"""A chat request, in the engine's terms. Everything that can be refused is refused here."""

from collections.abc import Iterator
from dataclasses import fields, replace

from constraints.json_schema import grammar_for_schema
from constraints.types import Constraint, ConstraintError
from engines.errors import ContextLengthError
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest, Sampling
from server.chat.request import ChatRequest, ResponseFormat
from server.errors import ApiError, invalid_value
from tokenizers_ext.errors import ChatTemplateError

# A prompt of more bytes is slow to tokenize, so it may be refused on an estimate.
_QUICK_TO_COUNT = 2**18
_TEMPLATE_BYTES_A_MESSAGE = 32


def to_generation(chat: ChatRequest, model: LoadedModel) -> GenerationRequest:
    """May take long, so run it off the event loop."""
    limits = (chat.max_tokens, chat.max_completion_tokens)
    return GenerationRequest(
        prompt=_prompt(chat, model),
        sampling=_sampling(chat, model),
        max_tokens=min(filter(None, limits), default=None),
        stops=tuple(chat.stop),
        constraint=_constraint(chat.response_format, model),
        top_logprobs=chat.top_logprobs if chat.logprobs else None,
        choices=chat.n,
    )


def ignored_fields(chat: ChatRequest, model: LoadedModel) -> Iterator[str]:
    yield from chat.unknown_fields()
    if any(message.name for message in chat.messages) and not model.template.shows_names:
        yield "messages[].name"


def _prompt(chat: ChatRequest, model: LoadedModel) -> tuple[int, ...]:
    turns = [
        {"role": message.role, "content": "\n".join(part.text for part in message.content)}
        | ({"name": message.name} if message.name else {})
        for message in chat.messages
    ]
    size = sum(len(turn["content"].encode()) for turn in turns)
    fewest = max(size // model.tokenizer.longest_token, len(turns))
    is_slow = size + _TEMPLATE_BYTES_A_MESSAGE * len(turns) > _QUICK_TO_COUNT
    if is_slow and fewest >= model.engine.context:
        raise ContextLengthError(fewest, model.engine.context, exact=False)
    no_thinking = chat.reasoning_effort == "none"
    if no_thinking and model.template.always_thinks:
        raise invalid_value("reasoning_effort", "this model's template always thinks. Remove it.")
    try:
        return tuple(model.template.encode(turns, no_thinking=no_thinking))
    except ChatTemplateError as error:
        raise ApiError(400, "chat_template_error", str(error), "messages") from error


def _sampling(chat: ChatRequest, model: LoadedModel) -> Sampling:
    stated = chat.model_dump(include={field.name for field in fields(Sampling)}, exclude_none=True)
    stated["logit_bias"] = {_token_id(key, model): bias for key, bias in chat.logit_bias.items()}
    return replace(model.default_sampling, **stated)


def _token_id(key: str, model: LoadedModel) -> int:
    count = len(model.tokenizer.token_bytes)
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
