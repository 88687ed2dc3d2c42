"""The request's wire types, and the chat request that it stands for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator

from engines.errors import EngineError
from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.messages import Effort
from server.apis.openai.chat.output import Schema, StructuredOutputs
from server.apis.openai.chat.tools import Function, OfFunction
from server.apis.openai.responses.items import Item
from server.apis.openai.sampling import Alternatives, SamplingFields
from server.http.errors import ApiError, as_api_error
from server.http.wire import Count, Json, Many, Unbuilt, WireModel, unsupported

LOGPROBS = "message.output_text.logprobs"
# OpenAI's limits on metadata, which is stored.
Label = Annotated[str, Field(max_length=64)]
Note = Annotated[str, Field(max_length=512)]
_INCLUDABLE = [LOGPROBS, "reasoning.encrypted_content"]
_CHOICES = {"anyOf": [{"enum": ["auto", "none", "required"]}, {"type": "object"}]}
_FROM_CHAT = {
    r"^messages\b[\w.\[\]]*": "input",
    r"^response_format(\.json_schema)?": "text.format",
    "^max_tokens": "max_output_tokens",
    "^reasoning_effort": "reasoning.effort",
    r"(?<=\])\.function": "",
}


class FunctionTool(Function, OfFunction):
    harmless = frozenset()

    strict: bool | None = None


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
    unbuilt = {"verbosity": Unbuilt(("medium",))}

    format: TextFormat = TextFormat.model_validate({"type": "text"})


class Reasoning(WireModel):
    effort: Effort | None = None


class ResponseRequest(SamplingFields):
    harmless = SamplingFields.harmless - {"store", "metadata"}
    unbuilt = unbuilt.RESPONSE_FIELDS | {"n": Unbuilt((1,))}

    input: Many[Item] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    metadata: dict[Label, Note] = Field({}, max_length=16, fail_fast=True)
    max_output_tokens: Count | None = None
    tools: Many[FunctionTool] = []
    tool_choice: Annotated[Any, WithJsonSchema(_CHOICES)] = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: Reasoning = Reasoning()
    truncation: Literal["auto", "disabled"] = "disabled"
    include: Many[Annotated[str, WithJsonSchema({"enum": _INCLUDABLE})]] = []
    top_logprobs: Alternatives = 0
    structured_outputs: StructuredOutputs | None = None
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("input", mode="before", json_schema_input_type=str | list[Item])
    @classmethod
    def _as_items(cls, given: Any) -> Any:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @field_validator("include")
    @classmethod
    def _can_be_included(cls, names: list[str]) -> list[str]:
        # Thoughts come in the clear, and go back in as they came.
        if others := set(names).difference(_INCLUDABLE):
            raise unsupported(f"Including {min(others)[:100]!r}", "Remove it.")
        return names

    def as_chat(self, messages: Sequence[Json]) -> Json:
        shared = {*SamplingFields.model_fields, "parallel_tool_calls", "truncation"}
        shared |= {"schema_in_prompt", "chat_template", "chat_template_kwargs"}
        form = self.text.format
        schema = {"schema": form.body, "description": form.description}
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        outputs = self.structured_outputs
        return self.model_dump(include=shared) | {
            "messages": [*system, *messages],
            "max_tokens": self.max_output_tokens,
            "tools": [
                {"function": t.model_dump(include={*Function.model_fields})} for t in self.tools
            ],
            "tool_choice": _chat_choice(self.tool_choice),
            "response_format": {
                "type": form.type,
                "json_schema": schema if form.type == "json_schema" else None,
            },
            "structured_outputs": outputs and outputs.model_dump(by_alias=True),
            "reasoning_effort": self.reasoning.effort,
            "logprobs": LOGPROBS in self.include or self.top_logprobs > 0,
            "top_logprobs": self.top_logprobs,
        }

    def as_echoed(self) -> Json:
        """What a response repeats of its request."""
        names = {"model", "instructions", "previous_response_id", "metadata", "max_output_tokens"}
        names |= {"tool_choice", "parallel_tool_calls", "reasoning", "truncation", "top_logprobs"}
        form = self.text.format
        shown = None if form.type == "json_schema" else {"type"}
        return self.model_dump(include=names) | {
            "tools": [tool.model_dump() for tool in self.tools],
            "text": {"format": form.model_dump(include=shown, by_alias=True, exclude_none=True)},
        }


def _chat_choice(choice: Any) -> Any:
    match choice:
        case "auto" | "none" | "required":
            return choice
        case {"type": "function", "name": str(name)} if len(choice) == 2:
            return {"function": {"name": name}}
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": [*tools]}:
            allowed = {"mode": mode, "tools": list(map(_chat_choice, tools))}
            return {"type": "allowed_tools", "allowed_tools": allowed}
    problem = (
        """'none', 'auto', 'required', {"type": "function", "name": ...} or """
        """{"type": "allowed_tools", "mode": "auto" or "required", "tools": [...]}"""
    )
    raise ApiError(
        400, "invalid_value", f"Invalid 'tool_choice': it must be {problem}.", "tool_choice"
    )


def own_name(chat_field: str) -> str:
    for pattern, name in _FROM_CHAT.items():
        chat_field = re.sub(pattern, name, chat_field)
    return chat_field


@contextmanager
def with_own_names() -> Iterator[None]:
    """Errors name this route's fields, and not those of chat."""
    try:
        yield
    except (ApiError, EngineError) as fault:
        error = as_api_error(fault)
        if not error.param or (name := own_name(error.param)) == error.param:
            raise
        message = str(error).replace(f"'{error.param}'", f"'{name}'")
        raise ApiError(error.status, error.code, message, name) from fault
