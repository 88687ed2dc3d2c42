"""The fields that chat, completions and responses share, and their meaning for the engine."""

from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from constraints.form import Form
from engines.loading.model import LoadedModel
from engines.types import GenerationRequest, Sampling
from server.apis.openai.chat import unbuilt
from server.http.errors import invalid_value
from server.http.wire import Count, Integer, Many, WireModel

STOP_CHARACTERS = 256

Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(max_length=STOP_CHARACTERS)]
Alternatives = Annotated[Integer, Field(ge=0)]
Repetition = Annotated[float, Field(ge=0.01, le=100)]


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


class SamplingFields(WireModel):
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
    stop: Many[Stop] = []
    stop_token_ids: Many[Integer] = []
    min_tokens: Annotated[Integer, Field(ge=0)] = 0
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    # None leaves the model's own default.
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Repetition | None = None
    repeat_penalty: Repetition | None = None
    repeat_last_n: Annotated[Integer, Field(ge=-1)] = -1
    logit_bias: dict[str, Bias] = Field({}, fail_fast=True)
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None

    @field_validator("stop", mode="before", json_schema_input_type=Stop | list[Stop])
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        if not isinstance(stop, str | list):
            raise ValueError("it must be a string or a list of strings")
        return [stop] if isinstance(stop, str) else stop

    @field_validator("repeat_penalty")
    @classmethod
    def _agrees(cls, penalty: float | None, info: ValidationInfo) -> float | None:
        if penalty not in (None, 1) and info.data.get("repetition_penalty") not in (None, penalty):
            raise ValueError("it means the same as 'repetition_penalty', so remove one")
        return penalty

    def generation_for(
        self, model: LoadedModel, form: Form, limit: int | None
    ) -> GenerationRequest:
        """With no prompt yet."""
        for field in ("min_tokens", "ignore_eos"):
            if getattr(self, field) and form.decides_the_end:
                problem = "a schema, a grammar or a tool's call ends by itself. Remove one of them."
                raise invalid_value(field, problem)
        if limit is not None and self.min_tokens > limit:
            raise invalid_value("min_tokens", f"it is past the reply's limit of {limit} tokens.")
        return GenerationRequest(
            (),
            self._sampling_for(model),
            limit,
            tuple(filter(None, self.stop)),
            form,
            choices=self.n,
            stop_ids=frozenset(
                _token_id(str(i), "stop_token_ids", model) for i in self.stop_token_ids
            ),
            min_tokens=self.min_tokens,
            ignores_end=self.ignore_eos,
        )

    def _sampling_for(self, model: LoadedModel) -> Sampling:
        stated = self.model_dump(include={f.name for f in fields(Sampling)}, exclude_none=True)
        stated["logit_bias"] = {
            _token_id(k, "logit_bias", model): bias for k, bias in self.logit_bias.items()
        }
        if self.repeat_penalty is not None:
            stated.setdefault("repetition_penalty", self.repeat_penalty)
        if self.repeat_last_n >= 0:
            stated["penalty_window"] = self.repeat_last_n
        if self.seed == -1:  # As in llama-server and vLLM.
            del stated["seed"]
        return replace(model.default_sampling, **stated)


def token_count(model: LoadedModel) -> int:
    return min(len(model.text.tokenizer.token_bytes), model.vocabulary.size)


def _token_id(key: str, field: str, model: LoadedModel) -> int:
    count = token_count(model)
    if not (key.isdecimal() and len(key) < 10 and int(key) < count):
        problem = f"{key[:40]!r} is no token id of this model. Use ids from 0 to {count - 1}."
        raise invalid_value(field, problem)
    return int(key)
