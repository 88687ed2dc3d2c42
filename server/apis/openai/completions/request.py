from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from constraints.errors import ConstraintError
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.output import OutputFields
from server.apis.openai.sampling import Alternatives, SamplingFields, smallest_limit, token_count
from server.http.errors import ApiError, invalid_value
from server.http.wire import Integer, Many


class CompletionRequest(SamplingFields, OutputFields):
    unbuilt = unbuilt.COMPLETION_FIELDS

    prompt: Annotated[Many[str | Many[int]], Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=-1)] = 16
    n_predict: Annotated[Integer, Field(ge=-1)] | None = None
    echo: bool = False
    logprobs: Alternatives | None = None
    add_special_tokens: bool = True

    @property
    def reply_limit(self) -> int | None:
        is_replaced = self.n_predict is not None and "max_tokens" not in self.model_fields_set
        return smallest_limit(self.n_predict, None if is_replaced else self.max_tokens)

    @field_validator(
        "prompt",
        mode="before",
        json_schema_input_type=Annotated[
            str | list[int] | list[str | list[int]], Field(json_schema_extra={"minItems": 1})
        ],
    )
    @classmethod
    def _as_prompts(cls, prompt: Any) -> Any:
        prompts = prompt if isinstance(prompt, list) and not _is_prompt(prompt) else [prompt]
        if not all(map(_is_prompt, prompts)):
            raise ValueError("it must be a string, a list of token ids, or a list of either")
        return prompts


def _is_prompt(value: Any) -> bool:
    are_ids = isinstance(value, list) and value and all(type(item) is int for item in value)
    return bool(are_ids or isinstance(value, str))


@dataclass(frozen=True)
class Prompted:
    generation: GenerationRequest
    text: str
    added: int
    """How many tokens in front of it are not in the text."""


def prepare(asked: CompletionRequest, model: LoadedModel, owner: str) -> list[Prompted]:
    """May take long, so run it off the event loop."""
    try:
        form = replace(model.compiler.compile(asked.output, owner=owner), keeps_leading_space=True)
    except ConstraintError as error:
        raise asked.refusal(error) from error
    shared = replace(
        asked.generation_for(model, form, asked.reply_limit), top_logprobs=asked.logprobs
    )
    return [
        Prompted(replace(shared, prompt=ids), text, added)
        for ids, text, added in _prompts(asked, model)
    ]


def _prompts(
    asked: CompletionRequest, model: LoadedModel
) -> Iterator[tuple[tuple[int, ...], str, int]]:
    tokenizer, context, count = model.text.tokenizer, model.text.context, token_count(model)
    longest = context - 1 if asked.reply_limit != 0 else context
    for index, prompt in enumerate(asked.prompt):
        field = f"prompt[{index}]" if len(asked.prompt) > 1 else "prompt"
        if len(prompt) > longest * (tokenizer.longest_token if isinstance(prompt, str) else 1):
            raise _too_long(field, context, f"over {longest}")
        if isinstance(prompt, str):
            ids, text = tokenizer.encode(prompt), prompt
            opening = list(tokenizer.opening) if asked.add_special_tokens else []
            opening = [] if ids[: len(opening)] == opening else opening
            if not (ids or opening):  # A text starts where another has ended.
                opening = [
                    min(model.vocabulary.end_ids) if tokenizer.bos_id is None else tokenizer.bos_id
                ]
        elif all(0 <= id_ < count for id_ in prompt):
            ids, text, opening = prompt, tokenizer.decode(prompt), []
        else:
            raise invalid_value(field, f"this model's token ids go from 0 to {count - 1}.")
        if len(opening + ids) > longest:
            raise _too_long(field, context, str(len(opening + ids)))
        yield (*opening, *ids), text, len(opening)


def _too_long(field: str, context: int, count: str) -> ApiError:
    message = (
        f"This model's maximum context length is {context} tokens, including the reply. "
        f"However, the prompt has {count} tokens. Shorten it."
    )
    return ApiError(400, "context_length_exceeded", message, field)
