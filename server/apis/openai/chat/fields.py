"""Every field of a request that shapes its prompt, for each route that makes one."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from constraints import specs
from server.apis.openai.chat.messages import Message
from server.apis.openai.chat.output import OutputFields
from server.apis.openai.chat.parts import refuse_unreadable
from server.apis.openai.chat.tools import Function, Tool, ToolChoice, usable
from server.apis.openai.sampling import TokenLimit, smallest_limit
from server.http.wire import Many, WireModel, invalid_at

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Named(WireModel):
    name: str


class PromptFields(OutputFields):
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    tools: Many[Tool] = []
    tool_choice: ToolChoice = Field(default_factory=lambda: ToolChoice.model_validate("auto"))
    parallel_tool_calls: bool = True
    functions: Many[Function] = []
    function_call: Literal["none", "auto"] | Named | None = None
    schema_in_prompt: bool | Literal["auto"] | None = None
    chat_template: str = ""
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    add_special_tokens: bool = False
    reasoning_effort: Effort | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n_predict: TokenLimit | None = None

    @property
    def continues_text(self) -> bool:
        last = self.messages[-1]
        return self.continue_final_message and bool(last.role != "assistant" or last.text)

    @property
    def reply_limit(self) -> int | None:
        return smallest_limit(self.max_tokens, self.max_completion_tokens, self.n_predict)

    @cached_property
    def offered_tools(self) -> dict[str, Tool]:
        return {name: self._sent_tools[index] for name, index in self._tool_places.items()}

    @cached_property
    def choice(self) -> ToolChoice:
        """In either spelling."""
        if (older := self.function_call) in (None, "auto"):
            return self.tool_choice
        return ToolChoice.model_validate(
            {"function": {"name": older.name}} if isinstance(older, Named) else older
        )

    @cached_property
    def callable_tools(self) -> list[specs.Tool]:
        allowed = self._sent_tools if self.choice.tools is None else self.choice.tools
        names = {tool.spec.name for tool in allowed if tool.spec and self.choice.mode != "none"}
        return [t.spec for name, t in self.offered_tools.items() if name in names and t.spec]

    def field_of(self, tool: str | None) -> str:
        if tool is None:
            return self.output_field if self.output else self._tools_field
        index = self._tool_places[tool]
        if self.functions:
            return f"functions[{index}].parameters"
        is_custom = self.tools[index].type == "custom"
        return f"tools[{index}].{'custom.format' if is_custom else 'function.parameters'}"

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        left_out = set(range(len(self._sent_tools))).difference(self._tool_places.values())
        yield from (f"{self._tools_field}[{index}]" for index in sorted(left_out))

    @cached_property
    def _sent_tools(self) -> list[Tool]:
        return self.tools or [Tool(function=function) for function in self.functions]

    @cached_property
    def _tool_places(self) -> dict[str, int]:
        try:
            return usable(self._sent_tools)
        except ValueError as error:
            raise invalid_at(str(error), self._tools_field) from error

    @property
    def _tools_field(self) -> str:
        return "functions" if self.functions else "tools"

    @field_validator("messages")
    @classmethod
    def _question_can_be_read(cls, messages: list[Message]) -> list[Message]:
        # Agents put a tool's picture in a user's message, straight after the result.
        if messages[-1].role == "user" and not any(m.is_result for m in messages[-2:]):
            refuse_unreadable(messages[-1].content, len(messages) - 1, "content")
        return messages

    @field_validator("add_generation_prompt")
    @classmethod
    def _starts_or_continues(cls, starts: bool, info: ValidationInfo) -> bool:
        if starts and info.data.get("continue_final_message"):
            raise ValueError("it starts a new message, so remove it or 'continue_final_message'")
        return starts

    @model_validator(mode="after")
    def _chooses_among_tools(self) -> Self:
        if self.functions and self.tools:
            raise invalid_at("it is the older spelling of 'tools', so send only one", "functions")
        if self.choice is not self.tool_choice and self.tool_choice.mode not in (
            "auto",
            self.function_call,
        ):
            raise invalid_at("it contradicts 'tool_choice', so send only one", "function_call")
        field = "function_call" if self.choice is not self.tool_choice else "tool_choice"
        for tool in self.choice.tools or ():
            if tool.spec and tool.spec.name not in self.offered_tools:
                problem = f"'{self._tools_field}' has none named {tool.spec.name[:100]!r} to call"
                raise invalid_at(problem, field)
        if not self.callable_tools and self.choice.is_forced:
            raise invalid_at("'required' needs at least one function or custom tool", field)
        return self
