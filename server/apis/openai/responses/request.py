"""The request's wire types, and the chat request that it stands for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator

from engines.errors import EngineError
from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.fields import Effort
from server.apis.openai.chat.output import OtherOutputs, Schema
from server.apis.openai.chat.parts import refuse_unreadable
from server.apis.openai.responses.items import RESULTS, Item
from server.apis.openai.responses.tools import Offered, Tool, chat_choice, flattened
from server.apis.openai.sampling import Alternatives, SamplingFields, TokenLimit, smallest_limit
from server.http.errors import ApiError, as_api_error
from server.http.wire import Json, Many, Unbuilt, WireModel

LOGPROBS = "message.output_text.logprobs"
# OpenAI's limits on metadata, which is stored.
Label = Annotated[str, Field(max_length=64)]
Note = Annotated[str, Field(max_length=512)]
# Thoughts come in the clear, and go back in as they came.
_INCLUDABLE = {LOGPROBS, "reasoning.encrypted_content"}
_CHOICES = {"anyOf": [{"enum": ["auto", "none", "required"]}, {"type": "object"}]}
_FROM_CHAT = {
    r"^messages(?=\[\]\.role)": "input",
    r"^messages\b[\w.\[\]]*": "input",
    r"^response_format(\.json_schema)?": "text.format",
    "^max_tokens": "max_output_tokens",
    "^reasoning_effort": "reasoning.effort",
    r"(?<=\])\.(function|custom)": "",
    r"\.format\.grammar": ".format",
    "^verbosity": "text.verbosity",
}


class TextFormat(WireModel):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "response"
    body: Schema = Field(None, alias="schema")
    description: str | None = None
    strict: bool | None = None

    @field_validator("body", "description")
    @classmethod
    def _goes_with_its_type(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("type") != "json_schema":
            raise ValueError("it needs 'type' to be 'json_schema'")
        return value


class TextOptions(WireModel):
    verbosity: Literal["low", "medium", "high"] = "medium"
    format: TextFormat = TextFormat.model_validate({"type": "text"})


class Reasoning(WireModel):
    effort: Effort | None = None


class ResponseRequest(SamplingFields, OtherOutputs):
    harmless = SamplingFields.harmless - {"store", "metadata"}
    unbuilt = unbuilt.RESPONSE_FIELDS | {"n": Unbuilt((1,))}

    input: Many[Item] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    metadata: dict[Label, Note] = Field({}, max_length=16, fail_fast=True)
    max_output_tokens: TokenLimit | None = None
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None
    tools: Many[Tool] = []
    tool_choice: Annotated[Any, WithJsonSchema(_CHOICES)] = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    truncation: Literal["auto", "disabled"] = "disabled"
    include: Many[str] = []
    top_logprobs: Alternatives = 0
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("input", mode="before", json_schema_input_type=str | list[Item])
    @classmethod
    def _as_items(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @field_validator("input")
    @classmethod
    def _question_can_be_read(cls, items: list[Item]) -> list[Item]:
        if items and items[-1].role == "user" and not any(i.type in RESULTS for i in items[-2:]):
            refuse_unreadable(items[-1].content, len(items) - 1, "content")
        return items

    @cached_property
    def offered(self) -> list[Offered]:
        return list(flattened(self.tools))

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        yield from (f"include.{name[:100]}" for name in self.include if name not in _INCLUDABLE)

    def as_chat(self, messages: Sequence[Json]) -> Json:
        shared = {*SamplingFields.model_fields, "parallel_tool_calls", "truncation"}
        shared |= {"schema_in_prompt", "chat_template", "chat_template_kwargs"}
        shared |= {*OtherOutputs.model_fields, "n_predict", "max_completion_tokens"}
        form = self.text.format
        schema = {"schema": form.body, "description": form.description}
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return self.model_dump(include=shared, by_alias=True) | {
            "messages": [*system, *messages],
            "max_tokens": smallest_limit(self.max_output_tokens, self.max_tokens),
            "tools": [tool.as_chat() for tool in self.offered],
            "tool_choice": chat_choice(self.tool_choice),
            "verbosity": self.text.verbosity,
            "response_format": {
                "type": form.type,
                "json_schema": schema if form.type == "json_schema" else None,
            },
            "reasoning_effort": self.reasoning.effort,
            "logprobs": LOGPROBS in self.include or self.top_logprobs > 0,
            "top_logprobs": self.top_logprobs,
        }

    def as_echoed(self) -> Json:
        """What a response repeats of its request."""
        names = {"instructions", "previous_response_id", "metadata", "max_output_tokens"}
        names |= {"tool_choice", "parallel_tool_calls", "reasoning", "truncation", "top_logprobs"}
        form = self.text.format
        shown = None if form.type == "json_schema" else {"type"}
        return self.model_dump(include=names) | {
            "tools": [tool.as_echoed() for tool in self.tools],
            "text": {"format": form.model_dump(include=shown, by_alias=True, exclude_none=True)},
        }

    def own_name(self, chat_field: str) -> str:
        field = re.sub(r"^tools\[(\d+)\]", lambda at: self.offered[int(at[1])].field, chat_field)
        for pattern, name in _FROM_CHAT.items():
            field = re.sub(pattern, name, field)
        return field

    @contextmanager
    def with_own_names(self) -> Iterator[None]:
        """Errors name this route's fields, and not those of chat."""
        try:
            yield
        except (ApiError, EngineError) as fault:
            error = as_api_error(fault)
            if not error.param or (name := self.own_name(error.param)) == error.param:
                raise
            message = str(error).replace(f"'{error.param}'", f"'{name}'")
            raise ApiError(error.status, error.code, message, name) from fault
