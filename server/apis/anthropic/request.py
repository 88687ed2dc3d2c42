"""The request's wire types, and the conversation that it stands for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from constraints.specs import Output
from engines.errors import contradiction
from engines.prompts import tools
from engines.prompts.conversation import (
    Conversation,
    Effort,
    Message,
    ReplyFormat,
    TemplateOptions,
    Thinking,
    Wording,
    question_at,
    with_prefill,
)
from server.apis.anthropic.blocks import Content, Turn, parts_of, without_billing
from server.core.decoding import Decoding
from server.core.validation import (
    Alias,
    AsText,
    Flag,
    Many,
    WireModel,
    invalid_at,
    missing,
    unbuilt_fields,
    unsupported,
)
from server.core.values import Amount, Filters, Schema, Stop, ThinkingFields, agreed, function_tool

_WORDING = Wording(
    {
        "messages[].tool_calls": "messages[].content[].tool_use",
        "messages[].reasoning_content": "messages[].content[].thinking",
        "tools[].parameters": "tools[].input_schema",
        "chat_template": "model",
    }
)


class AnthropicTool(WireModel):
    """Any type but custom is one that Anthropic runs, or has trained its own models on."""

    harmless = frozenset({"cache_control", "eager_input_streaming"})

    type: str = "custom"
    name: str | None = None
    description: AsText | None = None
    input_schema: Any = None
    strict: Flag | None = None
    defer_loading: Flag = False

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.type == "custom" and self.name is None:
            raise missing("name")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        return super().unknown_fields(prefix) if self.type == "custom" else iter(())

    def neutral(self, field: str, *, can_defer: bool) -> tools.Tool | None:
        if self.type != "custom" or self.name is None:
            return None
        field = f"{field}.input_schema"
        tool = function_tool(
            field, self.name, self.description, self.input_schema, strict=self.strict
        )
        return replace(tool, is_deferred=self.defer_loading and can_defer)


class MessagesToolChoice(WireModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @model_validator(mode="after")
    def _names_its_tool(self) -> Self:
        if (self.type == "tool") != (self.name is not None):
            raise invalid_at("it must be given when 'type' is 'tool', and only then", "name")
        return self

    def neutral(self) -> tools.ToolChoice:
        if self.type == "tool":
            return tools.ToolChoice(mode="one", names=[self.name or ""])
        parallel = not self.disable_parallel_tool_use
        return tools.ToolChoice(
            mode="required" if self.type == "any" else self.type, parallel=parallel
        )


class OutputFormat(WireModel):
    type: Literal["json_schema"]
    body: Schema = Field(alias="schema")


class OutputConfig(WireModel):
    effort: Effort | None = None
    format: OutputFormat | None = None


class MessagesRequest(Filters, ThinkingFields):
    harmless = frozenset({"cache_control", "inference_geo", "metadata", "service_tier", "speed"})
    unbuilt = {
        **unbuilt_fields("container thread resumption", remedy="Send the whole conversation."),
        **unbuilt_fields("response_format", remedy="Use 'output_config.format'."),
        **unbuilt_fields(
            "seed min_p presence_penalty frequency_penalty repetition_penalty logit_bias",
            remedy="Remove it, or use /v1/chat/completions.",
        ),
    }
    aliases = {
        "stop": Alias("stop_sequences", lambda stop: [stop] if isinstance(stop, str) else stop),
        "output_format": Alias("output_config.format"),  # As the first beta had it.
    }

    model: str | None = None
    messages: Annotated[list[Turn], Field(min_length=1, fail_fast=True)]
    system: Content = []
    max_tokens: Amount | None = None
    stop_sequences: Many[Stop] = []
    stream: bool = False
    tools: Many[AnthropicTool] = []
    tool_choice: MessagesToolChoice | None = None
    output_config: OutputConfig = Field(default_factory=OutputConfig)

    @field_validator("messages")
    @classmethod
    def _question_can_be_read(cls, turns: list[Turn]) -> list[Turn]:
        """An answer that ignored its document would mislead."""
        roles = ["tool" if t.role == "user" and t.of_type("tool_result") else t.role for t in turns]
        if (at := question_at(roles, may_prefill=True)) is None:
            return turns
        for index, block in enumerate(turns[at].content):
            place = at, "content", index
            if block.type == "text" and block.text is None:
                raise missing(*place, "text")
            if block.is_unreadable:
                what = f"Content of type {block.type[:100]!r}"
                raise unsupported(what, "Send text, images or files.", *place, "type")
        return turns

    @model_validator(mode="after")
    def _chosen_tool_is_offered(self) -> Self:
        chosen = self.tool_choice and self.tool_choice.name
        types = [tool.type for tool in self.tools if chosen and tool.name == chosen]
        if types and "custom" not in types:
            what = f"Choosing a tool of type {types[0][:100]!r}"
            remedy = "Give it an 'input_schema' in place of its 'type', and run its calls yourself."
            raise unsupported(what, remedy, "tool_choice", "name")
        return self

    @property
    def hides_thoughts(self) -> bool:
        return bool(self.thinking and self.thinking.display == "omitted")

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if without_billing(system := parts_of(self.system, "system")) != system:
            yield "system[0]"
        if self.output_config.effort and not ((thinking := self._thinking()) and thinking.is_on):
            yield "output_config.effort"

    def conversation(self) -> Conversation:
        system = Message("system", "system", without_billing(parts_of(self.system, "system")))
        turns = [m for n, turn in enumerate(self.messages) for m in turn.neutral(f"messages[{n}]")]
        said, continued_by = with_prefill(turns)
        # Nothing would find a tool that is left to a search on the server.
        can_defer = not any(tool.type.startswith("tool_search_tool") for tool in self.tools)
        sent = [
            (f"tools[{n}]", tool.neutral(f"tools[{n}]", can_defer=can_defer))
            for n, tool in enumerate(self.tools)
        ]
        choice = self.tool_choice.neutral() if self.tool_choice else tools.ToolChoice()
        wanted = self.output_config.format
        return Conversation(
            [system, *said] if system.text else said,
            tools.ToolSet.of(sent, choice),
            ReplyFormat("output_config.format", Output("json", wanted.body)) if wanted else None,
            self._thinking(),
            continued_by,
            TemplateOptions(variables=self.chat_template_kwargs),
            wording=_WORDING,
        )

    def decoding(self) -> Decoding:
        return Decoding(self.sampling(), self.max_tokens, self.stop_sequences, "stop_sequences")

    def _thinking(self) -> Thinking | None:
        """Off unless asked for: such a caller takes the first block for the answer."""
        if not (stated := self.stated_thinking()):
            return None if self.template_switches else Thinking("thinking", "none")
        _, effort = agreed(self.levels | {"output_config.effort": self.output_config.effort})
        if stated.is_on and effort == "none":
            raise contradiction("output_config.effort", stated.field)
        return replace(stated, effort=stated.effort or effort)
