"""The fields that chat, completions and responses share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from engines.options import TruncationMode
from engines.prompts.conversation import (
    Conversation,
    Message,
    TemplateOptions,
    Truncation,
    Wording,
)
from engines.prompts.tools import ToolSet
from server.apis.openai import unbuilt
from server.apis.openai.output import OtherOutputs
from server.core.context import RequestContext
from server.core.decoding import Decoding
from server.core.thinking import ThinkingFields
from server.core.validation import Alias, Count, Integer, Many, WireModel, contradiction, invalid_at
from server.core.values import Amount, Repetition, Samplers

Bias = Annotated[float, Field(ge=-100, le=100)]


def _not_zero(limit: int) -> int:
    if not limit:
        raise ValueError("it must be at least 1, or -1 for no limit")
    return limit


TokenLimit = Annotated[
    Integer, Field(ge=-1, json_schema_extra={"not": {"const": 0}}), AfterValidator(_not_zero)
]


def smallest_limit(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None and limit >= 0), default=None)


class StreamOptions(WireModel):
    unbuilt = unbuilt.STREAM_OPTION_FIELDS

    include_usage: bool = False


class SamplingFields(Samplers):
    harmless = frozenset(
        {
            "metadata",
            "prompt_cache_key",
            "prompt_cache_options",
            "prompt_cache_retention",
            "safety_identifier",
            "service_tier",
            "store",
            "user",
        }
    )

    model: str | None = None
    n: Count = 1
    stop_token_ids: Many[Integer] = []
    min_tokens: Amount = 0
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    repetition_penalty: Repetition | None = None
    logit_bias: dict[str, Bias] = Field({}, fail_fast=True)

    @model_validator(mode="after")
    def _penalties_agree(self) -> Self:
        own, other = self.repetition_penalty, self.repeat_penalty
        if other not in (None, 1) and own not in (None, other):
            problem = "it means the same as 'repetition_penalty', so remove one"
            raise invalid_at(problem, "repeat_penalty")
        return self

    def decoding(self, limit: int | None, top_logprobs: int | None) -> Decoding:
        return Decoding(
            {name: value for name, value in self.sampling().items() if name != "logit_bias"},
            limit,
            self.stop,
            top_logprobs=top_logprobs,
            choices=self.n,
            logit_bias=self.logit_bias,
            stop_token_ids=self.stop_token_ids,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
        )


def _as_mode(given: Any) -> Any:
    return ("auto" if given else "disabled") if isinstance(given, bool) else given


class TruncationFields(WireModel):
    aliases = {"truncate": Alias("truncation")}

    truncation: Annotated[
        TruncationMode | None, BeforeValidator(_as_mode, TruncationMode | bool)
    ] = None
    truncate_prompt_tokens: TokenLimit | None = None

    @model_validator(mode="after")
    def _a_limit_turns_it_on(self) -> Self:
        if self.truncate_prompt_tokens:
            if self.truncation == "disabled":
                raise contradiction("truncate_prompt_tokens", "truncation")
            self.truncation = "auto"
        return self

    @property
    def most_tokens(self) -> int | None:
        return smallest_limit(self.truncate_prompt_tokens)


WORDING = Wording(too_long="Shorten it, or set 'truncation' to 'auto' to drop old turns.")


class Prompting(OtherOutputs, ThinkingFields, TruncationFields):
    model: str | None = None
    parallel_tool_calls: bool = True
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None

    @property
    def reply_limit(self) -> int | None:
        return smallest_limit(self.max_tokens, self.max_completion_tokens, self.n_predict)

    async def served(self, request: RequestContext) -> str:
        """The model's name. Its entry decides on truncation, where the request does not."""
        name = await request.model_name(self.model)
        self.truncation = self.truncation or request.registry.entry(name).spec.truncation
        return name

    def _conversation_of(self, messages: Sequence[Message], tools: ToolSet) -> Conversation:
        wanted, truncation = self.format(), Truncation(None, self.reply_limit, self.most_tokens)
        return Conversation(
            messages,
            tools,
            wanted and replace(wanted, in_prompt=self.schema_in_prompt),
            self.stated_thinking(),
            template_options=TemplateOptions(self.chat_template or None, self.chat_template_kwargs),
            truncation=truncation if self.truncation == "auto" else None,
            wording=WORDING,
        )
