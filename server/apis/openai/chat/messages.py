"""The wire types of tools, calls and messages. What is replayed is taken as well as it can be."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import AliasChoices, ConfigDict, Field, model_validator

from constraints.specs import Output
from constraints.tools.plans import INPUT
from engines.prompts import conversation, tools
from server.apis.openai.parts import Content, as_result, parts_of, thoughts_of
from server.core.validation import Json, Many, Text, WireModel, unbuilt_fields
from server.core.values import CalledFunction, Function

_RESULTS = ("tool", "function")


class Grammar(WireModel):
    syntax: Literal["lark", "regex"]
    definition: str

    def output(self) -> Output:
        return Output("grammar" if self.syntax == "lark" else "regex", self.definition)


class InputFormat(WireModel):
    type: Literal["text", "grammar"]
    grammar: Grammar | None = None

    @model_validator(mode="after")
    def _goes_with_its_type(self) -> Self:
        if (self.type == "grammar") != bool(self.grammar):
            raise ValueError("it must have a grammar when 'type' is 'grammar', and only then")
        return self


class Custom(WireModel):
    """It takes free text."""

    name: str
    description: Text | None = None
    format: InputFormat | None = None


class ChatTool(WireModel):
    """Any type but function and custom is one that another server would run. It is left out."""

    harmless = frozenset({"cache_control"})

    type: str = "function"
    function: Function | None = None
    custom: Custom | None = None

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        if self.type in ("function", "custom") and not getattr(self, self.type):
            raise ValueError(f"a tool of the type '{self.type}' must have '{self.type}'")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        return iter(()) if self.name is None else super().unknown_fields(prefix)

    @property
    def name(self) -> str | None:
        stated = {"function": self.function, "custom": self.custom}.get(self.type)
        return stated.name if stated else None

    def neutral(self, field: str) -> tools.Tool | None:
        if self.type == "function" and self.function:
            return self.function.neutral(f"{field}.function")
        if self.type == "custom" and (custom := self.custom):
            grammar = custom.format.grammar if custom.format else None
            form = grammar.output() if grammar else None
            return tools.Tool.for_text(
                f"{field}.custom.format", custom.name, custom.description, form
            )
        return None


class ChatToolChoice(WireModel):
    """Each of OpenAI's spellings is brought to that of `allowed_tools`."""

    mode: Literal["none", "auto", "required", "one"]
    tools: Many[ChatTool] | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> Json:
        keys = (["function"], ["type", "custom"], ["type", "allowed_tools"])
        objects = ({"type": "object", "required": required} for required in keys)
        return {"anyOf": [{"enum": ["none", "auto", "required"]}, *objects]}

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, choice: Any) -> Any:
        match choice:
            case "none" | "auto" | "required":
                return {"mode": choice}
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required"}}:
                return choice["allowed_tools"]
            case {"function": {"name": str()}} | {"type": "custom", "custom": {"name": str()}}:
                return {"mode": "one", "tools": [choice]}
        raise ValueError(
            """it must be 'none', 'auto', 'required' or {"type": "function", "function": """
            """{"name": ...}}"""
        )

    @property
    def names(self) -> list[str] | None:
        return None if self.tools is None else [t.name for t in self.tools if t.name is not None]


class CalledCustom(WireModel):
    name: str = ""
    input: str = ""


class ChatToolCall(WireModel):
    harmless = frozenset({"index", "type"})

    id: Text | None = None
    function: CalledFunction = Field(default_factory=CalledFunction)
    custom: CalledCustom | None = None

    def neutral(self) -> conversation.ToolCall:
        if self.custom:
            return conversation.ToolCall(self.custom.name, {INPUT: self.custom.input}, self.id)
        return conversation.ToolCall(self.function.name, self.function.reading[0], self.id)


class ChatMessage(WireModel):
    """Only the last one, if it is a user's, must have content."""

    model_config = ConfigDict(json_schema_extra={"required": ["role"]})
    harmless = frozenset({"annotations", "parsed"})  # The SDK's own, on a replayed reply.
    unbuilt = unbuilt_fields("images", [], remedy="Send each as an 'image_url' part of 'content'.")

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: Many[ChatToolCall] = []
    function_call: CalledFunction | None = None
    tool_call_id: Text | None = None
    reasoning_content: Text | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )

    @model_validator(mode="before")
    @classmethod
    def _what_is_replayed_may_be_any_json(cls, data: Any) -> Any:
        if not isinstance(data, dict) or (content := data.get("content")) is None:
            return data
        is_odd = data.get("role") == "assistant" and not isinstance(content, list)
        is_data = is_odd or data.get("role") in _RESULTS
        return data | {"content": as_result(content)} if is_data else data

    @property
    def is_result(self) -> bool:
        return self.role in _RESULTS

    @property
    def calls(self) -> list[ChatToolCall]:
        older = [ChatToolCall(function=self.function_call)] if self.function_call else []
        return [*self.tool_calls, *older] if self.role == "assistant" else []

    def neutral(self, field: str) -> conversation.Message:
        parts = parts_of(self.content, f"{field}.content")
        return conversation.Message(
            field,
            "tool" if self.role == "function" else self.role,
            parts if conversation.as_words(parts) else self.refusal or "",
            self.reasoning_content or thoughts_of(self.content or ()),
            [call.neutral() for call in self.calls],
            self.tool_call_id,
            self.name,
        )

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.tool_calls and not self.calls:
            yield f"{prefix}tool_calls"
