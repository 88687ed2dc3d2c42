"""The request's wire types, and the conversation that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from constraints.specs import Output
from engines.errors import invalid_value
from engines.prompts.conversation import ANY_OBJECT, Conversation, Message, ReplyFormat, question_at
from engines.prompts.tools import ToolSet
from server.apis.openai import unbuilt
from server.apis.openai.fields import WORDING, Prompting, SamplingFields, TokenLimit, smallest_limit
from server.apis.openai.parts import refuse_unreadable
from server.apis.openai.responses.items import Input, Item
from server.apis.openai.responses.tools import (
    Offered,
    ResponseTool,
    flattened,
    read_choice,
    with_found,
)
from server.core.decoding import Decoding
from server.core.validation import Json, Many, Unbuilt, WireModel, missing
from server.core.values import Amount, Schema

LOGPROBS = "message.output_text.logprobs"
# OpenAI's limits on metadata, which is stored.
Label = Annotated[str, Field(max_length=64)]
Note = Annotated[str, Field(max_length=512)]
# Thoughts come in the clear, and go back in as they came.
_INCLUDABLE = {LOGPROBS, "reasoning.encrypted_content"}
_CHOICES = {"anyOf": [{"enum": ["auto", "none", "required"]}, {"type": "object"}]}
_IN_INPUT = ("messages", "messages[].tool_calls", "messages[].reasoning_content")
_WORDING = replace(
    WORDING, fields=dict.fromkeys(_IN_INPUT, "input") | {"messages[].role": "input[].role"}
)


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

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if self.type == "json_schema" and self.body is None:
            raise missing("schema")
        return self


class TextOptions(WireModel):
    verbosity: Literal["low", "medium", "high"] = "medium"
    format: TextFormat = TextFormat.model_validate({"type": "text"})


class ResponseRequest(SamplingFields, Prompting):
    harmless = SamplingFields.harmless - {"store", "metadata"}
    unbuilt = unbuilt.RESPONSE_FIELDS | {"n": Unbuilt((1,))}

    input: Input = []
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    metadata: dict[Label, Note] = Field({}, max_length=16, fail_fast=True)
    max_output_tokens: TokenLimit | None = None
    tools: Many[ResponseTool] = []
    tool_choice: Annotated[Any, WithJsonSchema(_CHOICES)] = "auto"
    text: TextOptions = TextOptions()
    include: Many[str] = []
    top_logprobs: Amount = 0

    @field_validator("input")
    @classmethod
    def _question_can_be_read(cls, items: list[Item]) -> list[Item]:
        if (at := question_at([item.speaker for item in items])) is not None:
            refuse_unreadable(items[at].content, at, "content")
        return items

    def offered(self, history: Sequence[Message]) -> list[Offered]:
        return with_found(list(flattened(self.tools)), history)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        yield from (f"include.{name[:100]}" for name in self.include if name not in _INCLUDABLE)

    @property
    def reply_limit(self) -> int | None:
        return smallest_limit(self.max_output_tokens, super().reply_limit)

    def conversation(self, history: Sequence[Message], offered: Sequence[Offered]) -> Conversation:
        system = [Message("instructions", "system", self.instructions)] if self.instructions else []
        if not (messages := [*system, *history]):
            raise invalid_value("input", "it must not be empty.")
        choice = read_choice(self.tool_choice, parallel=self.parallel_tool_calls)
        tools = ToolSet.of([(tool.field, tool.neutral()) for tool in offered], choice)
        return replace(self._conversation_of(messages, tools), wording=_WORDING)

    def reply_decoding(self) -> Decoding:
        has_logprobs = LOGPROBS in self.include or self.top_logprobs > 0
        return self.decoding(self.reply_limit, self.top_logprobs if has_logprobs else None)

    def _formats(self) -> list[ReplyFormat]:
        if (own := self.text.format).type == "text":
            return super()._formats()
        output = ANY_OBJECT if own.type == "json_object" else Output("json", own.body)
        first = ReplyFormat("text.format", output, own.description, "text.format.description")
        return [first, *super()._formats()]

    def as_echoed(self) -> Json:
        """What a response repeats of its request."""
        names = {"instructions", "previous_response_id", "metadata", "max_output_tokens"}
        names |= {"tool_choice", "parallel_tool_calls", "truncation", "top_logprobs"}
        form = self.text.format
        shown = None if form.type == "json_schema" else {"type"}
        return self.model_dump(include=names) | {
            "reasoning": self.reasoning.model_dump(exclude={"enabled", "max_tokens"})
            | {"effort": self.reasoning.effort or self.reasoning_effort},
            "tools": [tool.as_echoed() for tool in self.tools],
            "text": {"format": form.model_dump(include=shown, by_alias=True, exclude_none=True)},
        }
