"""The request's wire types."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from server import limits
from server.chat import unbuilt
from server.chat.messages import Content, Count, PromptFields
from server.wire import Integer, WireModel

Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(min_length=1, max_length=limits.STOP_CHARACTERS)]


class StreamOptions(WireModel):
    unbuilt = unbuilt.STREAM_OPTION_FIELDS

    include_usage: bool = False


class Prediction(WireModel):
    type: Literal["content"]
    content: Content


class ChatRequest(PromptFields):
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
    unbuilt = unbuilt.REQUEST_FIELDS

    model: str
    n: Annotated[Count, Field(le=limits.CHOICES)] = 1
    stop: Annotated[list[Stop], Field(max_length=limits.STOPS)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    prediction: Prediction | None = None
    logprobs: bool = False
    top_logprobs: Annotated[Integer, Field(ge=0, le=limits.TOP_LOGPROBS)] = 0

    # None leaves the model's own default.
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        if not isinstance(stop, str | list):
            raise ValueError("it must be a string or a list of strings")
        return [stop] if isinstance(stop, str) else stop

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs 'logprobs' to be true")
        return count
