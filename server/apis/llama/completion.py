"""llama-server's /completion: a text in, with no template."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from engines.loading.model import LoadedModel
from engines.sampling_params import LLAMA_CPP_ORDER
from server.apis.llama.replies import answer, check_counts
from server.apis.llama.request import Generating
from server.core.context import Answer, RequestContext
from server.core.decoding import with_thinking_budget
from server.core.start import encode_texts
from server.core.text_prompt import EncodedPrompt, TextPrompt
from server.core.validation import Alias, invalid_at, unbuilt_fields, unsupported
from server.core.values import Amount, Budget

Prompt = str | list[int | str]
_Sent = Prompt | dict[str, Any]


def _as_prompt(given: Any) -> Prompt:
    match given:
        case {"multimodal_data": [_, *_]}:
            raise unsupported("'multimodal_data'", "Send images to /v1/chat/completions.")
        case str(text) | {"prompt_string": str(text)}:
            return text
        case [_, *_] if all(type(part) in (int, str) for part in given):
            return list(given)
    raise ValueError("it must be a string, a list of token ids and strings, or a list of those")


def _as_prompts(given: Any) -> list[Prompt]:
    """A list with a token id in it is one prompt."""
    are_several = isinstance(given, list) and given and not any(type(p) is int for p in given)
    return [*map(_as_prompt, given if are_several else [given])]


class CompletionRequest(Generating):
    unbuilt = {
        **Generating.unbuilt,
        **unbuilt_fields("reasoning_budget_message", ""),
        **unbuilt_fields(
            "reasoning_budget_start_tag reasoning_budget_end_tag reasoning_budget_end_tags",
            remedy="Remove it: those of the model's template are used.",
        ),
    }
    aliases = {**Generating.aliases, "reasoning_budget_tokens": Alias("reasoning_budget")}

    prompt: Annotated[
        list[Any],
        BeforeValidator(_as_prompts, _Sent | Annotated[list[_Sent], Field(min_length=1)]),
    ]
    logprobs: Amount = 0
    reasoning_budget: Budget = -1

    @model_validator(mode="after")
    def _settled(self) -> Self:
        self.n_probs = self.n_probs or self.logprobs
        if self.reasoning_budget >= 0 and (wanted := self.format()):
            problem = f"here '{wanted.field}' covers the whole reply, so remove one of them"
            raise invalid_at(problem, "reasoning_budget")
        return self

    def prompts(self) -> list[TextPrompt]:
        field = "prompt[{}]" if len(self.prompt) > 1 else "prompt"
        return [TextPrompt(field.format(n), prompt) for n, prompt in enumerate(self.prompt)]


async def complete(request: RequestContext, asked: CompletionRequest) -> Answer:
    check_counts(request, asked, len(asked.prompt))
    name = asked.model = await request.model_name(asked.model)
    decoding = asked.decoding(LLAMA_CPP_ORDER)
    model, prompts = await encode_texts(request, name, asked.prompts(), decoding, asked.format())
    if asked.reasoning_budget >= 0:
        prompts = await request.off_loop(_bounded, request, asked.reasoning_budget, model, prompts)
    return await answer(request, asked, model, prompts)


def _bounded(
    request: RequestContext, budget: int, model: LoadedModel, prompts: list[EncodedPrompt]
) -> list[EncodedPrompt]:
    bounded = []
    for prompt in prompts:
        if not (generation := with_thinking_budget(prompt.generation, budget, model)):
            request.ignore(["reasoning_budget"])
            return prompts
        bounded.append(replace(prompt, generation=generation))
    return bounded
