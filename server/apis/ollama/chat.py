"""/api/chat's wire types, and the conversation that they stand for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator

from engines.prompts import tools
from engines.prompts.conversation import (
    Conversation,
    Image,
    Message,
    Part,
    TemplateOptions,
    ToolCall,
    Wording,
    with_prefill,
)
from server.apis.ollama.fields import Generating
from server.core.validation import Many, Text, WireModel
from server.core.values import CalledFunction, Function

WORDING = Wording(
    {
        "messages[].reasoning_content": "messages[].thinking",
        "messages[].name": "messages[].tool_name",
        "tools[].parameters": "tools[].function.parameters",
        "chat_template": "model",
    },
    "Shorten it. Unless 'truncate' is false, older turns have been dropped already.",
)
Role = Annotated[
    Literal["system", "user", "assistant", "tool"],
    BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
]
Images = list[Annotated[Any, WithJsonSchema({"type": "string", "contentEncoding": "base64"})]]


def with_images(text: str, images: Images, field: str) -> list[Part]:
    """They come before the text, as in Ollama."""
    sources = (image if isinstance(image, str) else None for image in images)
    return [*(Image(f"{field}[{n}]", s) for n, s in enumerate(sources)), *filter(None, [text])]


class OllamaTool(WireModel):
    type: str = "function"
    function: Function | None = None

    def neutral(self, field: str) -> tools.Tool | None:
        return self.function.neutral(f"{field}.function") if self.function else None


class OllamaCall(WireModel):
    harmless = frozenset({"type"})

    id: Text | None = None
    function: CalledFunction = Field(default_factory=CalledFunction)


class OllamaMessage(WireModel):
    role: Role
    content: Text = ""
    thinking: Text = ""
    images: Images = []
    tool_calls: Many[OllamaCall] = []
    tool_name: Text | None = None
    tool_call_id: Text | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _a_question_is_text(cls, content: Any, info: ValidationInfo) -> Any:
        if info.data.get("role") in ("user", "system") and not isinstance(content, str):
            raise ValueError("it must be a string")
        return content

    def neutral(self, field: str) -> Message:
        parts = with_images(self.content, self.images, f"{field}.images")
        made = self.tool_calls if self.role == "assistant" else ()
        calls = [ToolCall(c.function.name, c.function.reading[0], c.id) for c in made]
        return Message(
            field, self.role, parts, self.thinking, calls, self.tool_call_id, self.tool_name
        )

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.tool_calls and self.role != "assistant":
            yield f"{prefix}tool_calls"


class OllamaChatRequest(Generating):
    messages: Many[OllamaMessage] = []
    tools: Many[OllamaTool] = []
    system: str = ""
    images: Images = []
    """These two are /api/generate's."""

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.images and not any(message.role == "user" for message in self.messages):
            yield "images"

    def conversation(self) -> Conversation:
        sent = [(f"tools[{n}]", tool.neutral(f"tools[{n}]")) for n, tool in enumerate(self.tools)]
        said = [message.neutral(f"messages[{n}]") for n, message in enumerate(self.messages)]
        for at in [n for n, message in enumerate(said) if message.role == "user"][-1:]:
            parts = [*with_images("", self.images, "images"), *said[at].parts]
            said[at] = replace(said[at], content=parts)
        if self.system and (said[0].role, said[0].text) != ("system", self.system):
            said.insert(0, Message("system", "system", self.system))
        messages, continued_by = with_prefill(said)
        return Conversation(
            messages,
            tools.ToolSet.of(sent, tools.ToolChoice()),
            self.wanted_format(),
            self.stated_thinking(),
            continued_by,
            TemplateOptions(variables=self.chat_template_kwargs),
            truncation=self.truncation(),
            wording=WORDING,
        )
