"""The wire types of a conversation, for every route that makes a prompt of one."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic_core import from_json

from server.chat import unbuilt
from server.wire import Integer, WireModel, unsupported

Count = Annotated[Integer, Field(ge=1)]


class TextPart(WireModel):
    harmless = frozenset({"cache_control", "prompt_cache_breakpoint"})

    type: str
    text: str

    @field_validator("type")
    @classmethod
    def _only_text(cls, kind: str) -> str:
        if kind != "text":
            raise unsupported(f"Content of type {kind[:100]!r}", "Send text parts only.")
        return kind


class OfFunction(WireModel):
    type: str = "function"

    @field_validator("type")
    @classmethod
    def _only_functions(cls, kind: str) -> str:
        if kind != "function":
            raise unsupported(f"A tool of type {kind[:100]!r}", "Use tools of type 'function'.")
        return kind


class Function(WireModel):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(OfFunction):
    harmless = frozenset({"cache_control"})

    function: Function


class CalledFunction(WireModel):
    harmless = frozenset({"parsed_arguments"})  # The SDK's own, on a replayed reply.

    name: str
    arguments: dict[str, Any] = {}

    @field_validator("arguments", mode="before")
    @classmethod
    def _as_object(cls, arguments: Any) -> Any:
        if not isinstance(arguments, str):
            return arguments
        try:
            return from_json(arguments.strip() or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"it must hold a JSON object ({error})") from error


class ToolCall(OfFunction):
    harmless = frozenset({"index"})

    id: str | None = None
    function: CalledFunction


class Message(WireModel):
    harmless = frozenset({"annotations", "parsed"})  # The SDK's own, on a replayed reply.
    unbuilt = unbuilt.MESSAGE_FIELDS

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[TextPart]
    name: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _assistant_may_say_nothing(cls, data: Any) -> Any:
        if (
            isinstance(data, dict)
            and data.get("role") == "assistant"
            and data.get("content") is None
        ):
            return data | {"content": ""}
        return data

    @field_validator("role", mode="before")
    @classmethod
    def _no_function_results(cls, role: Any) -> Any:
        if role == "function":
            raise unsupported("The role 'function'", "Use the role 'tool'.")
        return role

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        if not isinstance(content, str | list):
            raise ValueError("it must be a string or a list of text parts")
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @field_validator("tool_calls")
    @classmethod
    def _only_assistants_call(cls, calls: list[ToolCall], info: ValidationInfo) -> list[ToolCall]:
        if calls and info.data.get("role") != "assistant":
            raise ValueError("only a message of the role 'assistant' can have them")
        return calls


class PromptFields(WireModel):
    """Every field of a request that shapes its prompt."""

    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    tools: Annotated[list[Tool], Field(fail_fast=True)] = []
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    add_special_tokens: bool = False
    reasoning_effort: Literal["none"] | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None

    @property
    def reply_limit(self) -> int | None:
        return min(filter(None, [self.max_tokens, self.max_completion_tokens]), default=None)

    @field_validator("add_generation_prompt")
    @classmethod
    def _starts_or_continues(cls, starts: bool, info: ValidationInfo) -> bool:
        if starts and info.data.get("continue_final_message"):
            raise ValueError("it starts a new message, so remove it or 'continue_final_message'")
        return starts

    @field_validator("reasoning_effort", mode="before")
    @classmethod
    def _only_none(cls, effort: Any) -> Any:
        if effort != "none":
            raise unsupported("A 'reasoning_effort' other than 'none'", "Remove it.")
        return effort
