"""A chat request's wire types, and the conversation that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from engines.prompts.conversation import Conversation
from engines.prompts.tools import ToolChoice, ToolSet
from server.apis.openai import unbuilt
from server.apis.openai.chat.messages import ChatMessage, ChatTool, ChatToolChoice
from server.apis.openai.fields import Prompting, SamplingFields
from server.apis.openai.output import OutputFields
from server.apis.openai.parts import Content, images_in, refuse_unreadable
from server.core.decoding import Decoding
from server.core.validation import Many, WireModel, invalid_at
from server.core.values import Amount, Function, question_at


class Named(WireModel):
    name: str


class PromptFields(Prompting, OutputFields):
    """Those that shape its prompt."""

    messages: Annotated[list[ChatMessage], Field(min_length=1, fail_fast=True)]
    tools: Many[ChatTool] = []
    tool_choice: ChatToolChoice = Field(
        default_factory=lambda: ChatToolChoice.model_validate("auto")
    )
    functions: Many[Function] = []
    function_call: Literal["none", "auto"] | Named | None = None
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
            case Named(name=name):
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


class ChatRequest(SamplingFields, PromptFields):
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
