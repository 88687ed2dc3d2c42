"""The fields that chat, completions and responses share."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from server.apis.openai import unbuilt
from server.core.decoding import Decoding
from server.core.values import Amount, Repetition, Samplers
from server.http.wire import Count, Integer, Many, WireModel, invalid_at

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
