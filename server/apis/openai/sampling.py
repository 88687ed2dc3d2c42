"""The fields that chat, completions and responses share, and their meaning for the engine."""

from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from engines.loading.model import LoadedModel
from engines.types import Sampling
from server.apis.openai.chat import unbuilt
from server.http.errors import invalid_value
from server.http.wire import Count, Integer, Many, WireModel

STOP_CHARACTERS = 256

Penalty = Annotated[float, Field(ge=-2, le=2)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(min_length=1, max_length=STOP_CHARACTERS)]
Alternatives = Annotated[Integer, Field(ge=0)]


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

    model: str
    n: Count = 1
    stop: Many[Stop] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    # None leaves the model's own default.
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    logit_bias: dict[str, Bias] = Field({}, fail_fast=True)
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None

    @field_validator("stop", mode="before", json_schema_input_type=Stop | list[Stop])
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        if not isinstance(stop, str | list):
            raise ValueError("it must be a string or a list of strings")
        return [stop] if isinstance(stop, str) else stop

    def sampling_for(self, model: LoadedModel) -> Sampling:
        stated = self.model_dump(include={f.name for f in fields(Sampling)}, exclude_none=True)
        stated["logit_bias"] = {_token_id(k, model): bias for k, bias in self.logit_bias.items()}
        if self.seed == -1:  # As in llama-server and vLLM.
            del stated["seed"]
        return replace(model.default_sampling, **stated)


def token_count(model: LoadedModel) -> int:
    return min(len(model.text.tokenizer.token_bytes), model.vocabulary.size)


def _token_id(key: str, model: LoadedModel) -> int:
    count = token_count(model)
    if not (key.isdecimal() and len(key) < 10 and int(key) < count):
        problem = f"{key[:40]!r} is no token id of this model. Use ids from 0 to {count - 1}."
        raise invalid_value("logit_bias", problem)
    return int(key)
