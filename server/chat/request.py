"""The request's wire types."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from server import limits
from server.chat import unbuilt
from server.chat.messages import Count, Message, PromptFields
from server.wire import Integer, WireModel, unsupported

Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Stop = Annotated[str, Field(min_length=1, max_length=limits.STOP_CHARACTERS)]


class JsonSchema(WireModel):
    harmless = frozenset({"name", "strict"})  # A schema is always enforced.

    body: dict[str, Any] = Field(alias="schema")


class ResponseFormat(WireModel):
    unbuilt = unbuilt.RESPONSE_FORMAT_FIELDS

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = Field(None, validate_default=True)

    @field_validator("json_schema")
    @classmethod
    def _goes_with_its_type(cls, value: JsonSchema | None, info: ValidationInfo) -> Any:
        if (info.data.get("type") == "json_schema") != (value is not None):
            raise ValueError("it must be given when 'type' is 'json_schema', and only then")
        return value


class StreamOptions(WireModel):
    unbuilt = unbuilt.STREAM_OPTION_FIELDS

    include_usage: bool = False


class ChatRequest(PromptFields):
    harmless = frozenset(
        {
            "metadata",
            "parallel_tool_calls",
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
    response_format: ResponseFormat | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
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

    @field_validator("messages")
    @classmethod
    def _no_tool_use(cls, messages: list[Message]) -> list[Message]:
        if any(message.role == "tool" or message.tool_calls for message in messages):
            raise unsupported("A tool call or result", "Put it in a message's content.")
        return messages

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs 'logprobs' to be true")
        return count
