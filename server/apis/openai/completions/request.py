from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from engines.errors import invalid_value
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from server.apis.openai import unbuilt
from server.apis.openai.output import OutputFields
from server.apis.openai.sampling import SamplingFields, smallest_limit
from server.core.decoding import token_count
from server.core.form import passage_form
from server.core.passage import Gap, Passage, open_passage, with_prompt
from server.core.values import Amount
from server.http.wire import Integer, Many, invalid_at


class CompletionRequest(SamplingFields, OutputFields):
    unbuilt = unbuilt.COMPLETION_FIELDS

    prompt: Annotated[Many[str | Many[int]], Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=-1)] = 16
    n_predict: Annotated[Integer, Field(ge=-1)] | None = None
    suffix: str = ""
    echo: bool = False
    logprobs: Amount | None = None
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

    @model_validator(mode="after")
    def _a_gap_is_in_a_text(self) -> Self:
        if self.suffix and self.echo:
            raise invalid_at("it cannot go with 'suffix', so remove one", "echo")
        if self.suffix and not all(isinstance(prompt, str) for prompt in self.prompt):
            raise invalid_at("with 'suffix', it must be text and not token ids", "prompt")
        return self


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
    form = passage_form(asked.format(), model, owner)
    shared = asked.decoding(asked.reply_limit, asked.logprobs).generation(model, form)
    gap = Gap("suffix", asked.suffix) if asked.suffix else None

    def prompted(index: int, prompt: str | list[int]) -> Prompted:
        field = f"prompt[{index}]" if len(asked.prompt) > 1 else "prompt"
        if isinstance(prompt, str):
            passage = Passage(field, prompt, gap, asked.add_special_tokens)
            opening = open_passage(passage, shared, model)
            return Prompted(opening.generation, prompt, opening.added)
        generation, count = with_prompt(shared, prompt, field, model), token_count(model)
        if not all(0 <= id_ < count for id_ in prompt):
            raise invalid_value(field, f"this model's token ids go from 0 to {count - 1}.")
        return Prompted(generation, model.text.tokenizer.decode(prompt), 0)

    return [prompted(index, prompt) for index, prompt in enumerate(asked.prompt)]
