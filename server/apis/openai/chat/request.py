"""A chat request's wire types and conversation. What is replayed is taken as well as it can be."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from constraints.tools.plans import INPUT
from engines.prompts import conversation, tools
from engines.prompts.conversation import Conversation, question_at
from engines.prompts.tools import ToolChoice, ToolSet
from server.apis.openai import unbuilt
from server.apis.openai.fields import Grammar, OutputFields, Prompting, SamplingFields
from server.apis.openai.parts import (
    Content,
    as_result,
    images_in,
    parts_of,
    refuse_unreadable,
    thoughts_of,
)
from server.core.decoding import Decoding
from server.core.timings import TimingFields
from server.core.validation import AsText, Json, Many, WireModel, invalid_at, unbuilt_fields
from server.core.values import Amount, CalledFunction, Function

_RESULTS = ("tool", "function")


class ChatInputFormat(WireModel):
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
    description: AsText | None = None
    format: ChatInputFormat | None = None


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

    id: AsText | None = None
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
    tool_call_id: AsText | None = None
    reasoning_content: AsText | None = Field(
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


class ChosenFunction(WireModel):
    name: str


class PromptFields(Prompting, OutputFields):
    """Those that shape its prompt."""

    messages: Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]
    tools: Many[ChatTool] = []
    tool_choice: ChatToolChoice = Field(
        default_factory=lambda: ChatToolChoice.model_validate("auto")
    )
    functions: Many[Function] = []
    function_call: Literal["none", "auto"] | ChosenFunction | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    add_special_tokens: bool = False

    def conversation(self) -> Conversation:
        messages = [m.neutral(f"messages[{n}]") for n, m in enumerate(self.messages)]
        last, opens_reply = messages[-1], self.add_generation_prompt is not False
        continues = self.continue_final_message and bool(last.role != "assistant" or last.text)
        if self.continue_final_message and not continues and len(messages) > 1:
            messages.pop()  # Templates trim an empty message's header. A new one is the same.
            opens_reply = True
        shared = self._conversation_of(messages, self._tools())
        template_options = replace(
            shared.template_options,
            opens_reply=opens_reply,
            adds_special_tokens=self.add_special_tokens,
        )
        continued_by = "continue_final_message" if continues else None
        return replace(shared, template_options=template_options, continued_by=continued_by)

    def _tools(self) -> ToolSet:
        field = "functions" if self.functions else "tools"
        sent: Sequence[Function | ChatTool] = self.functions or self.tools
        tools = [(f"{field}[{n}]", tool.neutral(f"{field}[{n}]")) for n, tool in enumerate(sent)]
        return ToolSet.of(tools, self._choice(), field)

    def _choice(self) -> ToolChoice:
        """In either spelling."""
        match self.function_call:
            case ChosenFunction(name=name):
                return ToolChoice("function_call", "one", [name])
            case "none":
                return ToolChoice("function_call", "none")
        parallel = self.parallel_tool_calls and not self.functions
        return ToolChoice("tool_choice", self.tool_choice.mode, self.tool_choice.names, parallel)

    @model_validator(mode="after")
    def _question_can_be_read(self) -> Self:
        roles = ["tool" if message.is_result else message.role for message in self.messages]
        if (at := question_at(roles, may_prefill=self.continue_final_message)) is not None:
            refuse_unreadable(self.messages[at].content, "messages", at, "content")
        return self

    @field_validator("add_generation_prompt")
    @classmethod
    def _starts_or_continues(cls, starts: bool, info: ValidationInfo) -> bool:
        if starts and info.data.get("continue_final_message"):
            raise ValueError("it starts a new message, so remove it or 'continue_final_message'")
        return starts

    @model_validator(mode="after")
    def _has_one_spelling(self) -> Self:
        if self.functions and self.tools:
            raise invalid_at("it is the older spelling of 'tools', so send only one", "functions")
        older = self.function_call
        if older not in (None, "auto") and self.tool_choice.mode not in ("auto", older):
            raise invalid_at("it contradicts 'tool_choice', so send only one", "function_call")
        return self


class Prediction(WireModel):
    type: Literal["content"]
    content: Content

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        yield from images_in(self.content, f"{prefix}content")


class ChatRequest(SamplingFields, PromptFields, TimingFields):
    unbuilt = unbuilt.REQUEST_FIELDS

    prediction: Prediction | None = None
    verbosity: Literal["low", "medium", "high"] = "medium"
    logprobs: bool = False
    top_logprobs: Amount = 0

    def reply_decoding(self) -> Decoding:
        decoding = self.decoding(self.reply_limit, self.top_logprobs if self.logprobs else None)
        if self.prediction:
            text = "".join(part.text or "" for part in self.prediction.content)
            decoding = replace(decoding, prediction=text)
        return decoding

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs 'logprobs' to be true")
        return count
