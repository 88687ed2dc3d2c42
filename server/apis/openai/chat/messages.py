"""The wire types of a conversation, for every route that makes a prompt of one."""

from collections import Counter
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.output import OutputFields
from server.apis.openai.chat.tools import Tool, ToolCall, ToolChoice
from server.http.wire import Count, Many, WireModel, unsupported

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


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


def _as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("it must be a string or a list of text parts")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Content = Annotated[Many[TextPart], BeforeValidator(_as_parts, str | list[TextPart])]


class Message(WireModel):
    """Only an assistant's can be without content."""

    model_config = ConfigDict(json_schema_extra={"required": ["role"]})
    harmless = frozenset({"annotations", "parsed"})  # The SDK's own, on a replayed reply.
    unbuilt = unbuilt.MESSAGE_FIELDS

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content
    name: str | None = None
    tool_calls: Many[ToolCall] = []
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )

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

    @field_validator("tool_calls")
    @classmethod
    def _only_assistants_call(cls, calls: list[ToolCall], info: ValidationInfo) -> list[ToolCall]:
        if calls and info.data.get("role") != "assistant":
            raise ValueError("only a message of the role 'assistant' can have them")
        return calls


class PromptFields(OutputFields):
    """Every field of a request that shapes its prompt."""

    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    tools: Many[Tool] = []
    tool_choice: ToolChoice = Field(default_factory=lambda: ToolChoice.model_validate("auto"))
    parallel_tool_calls: bool = True
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    add_special_tokens: bool = False
    reasoning_effort: Effort | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None

    @property
    def continues_text(self) -> bool:
        last = self.messages[-1]
        is_empty = last.role == "assistant" and not any(part.text for part in last.content)
        return self.continue_final_message and not is_empty

    @cached_property
    def callable_tools(self) -> list[Tool]:
        choice = self.tool_choice
        names = {t.function.name for t in (self.tools if choice.tools is None else choice.tools)}
        return [t for t in self.tools if t.function.name in names and choice.mode != "none"]

    @property
    def reply_limit(self) -> int | None:
        return min(filter(None, [self.max_tokens, self.max_completion_tokens]), default=None)

    @field_validator("add_generation_prompt")
    @classmethod
    def _starts_or_continues(cls, starts: bool, info: ValidationInfo) -> bool:
        if starts and info.data.get("continue_final_message"):
            raise ValueError("it starts a new message, so remove it or 'continue_final_message'")
        return starts

    @field_validator("tools")
    @classmethod
    def _names_differ(cls, tools: list[Tool]) -> list[Tool]:
        counts = Counter(tool.function.name for tool in tools)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"two of them are named '{repeated[0]}', so rename one")
        return tools

    @field_validator("tool_choice")
    @classmethod
    def _chooses_among_tools(cls, choice: ToolChoice, info: ValidationInfo) -> ToolChoice:
        names = {tool.function.name for tool in info.data.get("tools", ())}
        for tool in choice.tools or ():
            if tool.function.name not in names:
                raise ValueError(f"'tools' has no function named '{tool.function.name}'")
        if choice.mode == "required" and (not names or choice.tools == []):
            raise ValueError("'required' needs at least one tool")
        return choice
