"""The wire types of /api/chat and /api/generate, and what they ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from engines.prompts import tools
from engines.prompts.conversation import (
    Conversation,
    Document,
    Image,
    Message,
    Part,
    Role,
    TemplateOptions,
    ToolCall,
    Wording,
    with_prefill,
)
from engines.prompts.text import ModelText
from server.apis.ollama.fields import Generating
from server.core.text_prompt import Gap, TextPrompt
from server.core.validation import AsText, Many, WireModel, invalid_at, unbuilt_fields, unsupported
from server.core.values import CalledFunction, Function

_WORDING = Wording(
    {
        "messages[].reasoning_content": "messages[].thinking",
        "messages[].name": "messages[].tool_name",
        "tools[].parameters": "tools[].function.parameters",
        "chat_template": "model",
    },
    "Shorten it. Unless 'truncate' is false, older turns have been dropped already.",
)
AnyCaseRole = Annotated[
    Literal["system", "user", "assistant", "tool"],
    BeforeValidator(lambda role: role.lower() if isinstance(role, str) else role),
]
Images = list[Annotated[Any, WithJsonSchema({"type": "string", "contentEncoding": "base64"})]]
_ROLES: tuple[Role, ...] = ("system", "user", "assistant")
_ONLY_THE_PROMPT = re.compile(r"\{\{-? *\.Prompt *-?\}\}")
_TURN_WORDING = replace(
    _WORDING, fields={"messages": "prompt", "messages[].role": "context", "chat_template": "model"}
)


def with_images(text: str, images: Images, field: str) -> list[Part]:
    """They come before the text, as in Ollama."""
    sources = (image if isinstance(image, str) else None for image in images)
    return [*(Image(f"{field}[{n}]", s) for n, s in enumerate(sources)), *filter(None, [text])]


class OllamaFile(WireModel):
    """Ollama has none. These are spelled as OpenAI's are, or are just their base64."""

    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


Files = Many[
    Annotated[
        OllamaFile,
        BeforeValidator(lambda f: {"file_data": f} if isinstance(f, str) else f, str | OllamaFile),
    ]
]


def documents(files: Files, field: str) -> list[Part]:
    return [
        Document(f"{field}[{n}]", own.file_data, filename=own.filename, file_id=own.file_id)
        for n, own in enumerate(files)
    ]


class OllamaTool(WireModel):
    type: str = "function"
    function: Function | None = None

    def neutral(self, field: str) -> tools.Tool | None:
        return self.function.neutral(f"{field}.function") if self.function else None


class OllamaCall(WireModel):
    harmless = frozenset({"type"})

    id: AsText | None = None
    function: CalledFunction = Field(default_factory=CalledFunction)


class OllamaMessage(WireModel):
    role: AnyCaseRole
    content: AsText = ""
    thinking: AsText = ""
    images: Images = []
    files: Files = []
    tool_calls: Many[OllamaCall] = []
    tool_name: AsText | None = None
    tool_call_id: AsText | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _a_question_is_text(cls, content: Any, info: ValidationInfo) -> Any:
        if info.data.get("role") in ("user", "system") and not isinstance(content, str):
            raise ValueError("it must be a string")
        return content

    def neutral(self, field: str) -> Message:
        parts = documents(self.files, f"{field}.files")
        parts += with_images(self.content, self.images, f"{field}.images")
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
            wording=_WORDING,
        )


class GenerateRequest(Generating):
    unbuilt = {
        **Generating.unbuilt,
        **unbuilt_fields("messages tools", [], remedy="Use /api/chat."),
    }

    prompt: str = ""
    images: Images = []
    files: Files = []
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: Many[int] = []
    raw: bool = False

    @field_validator("template")
    @classmethod
    def _is_no_program(cls, template: str) -> str:
        if template and not _ONLY_THE_PROMPT.fullmatch(template):
            raise unsupported("A template in Go", "Write the prompt out, and set 'raw' to true.")
        return template

    @model_validator(mode="after")
    def _raw_has_no_turns(self) -> Self:
        for name in ("system", "context"):
            if self.raw and getattr(self, name):
                raise invalid_at("a raw prompt has no template, so remove it or 'raw'", name)
        for name in ("images", "files"):
            if getattr(self, name) and self.text_prompt():
                remedy = "Remove it, or 'raw', 'template' and 'suffix'."
                raise unsupported(f"'{name}' without the model's chat template", remedy, name)
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.text_prompt():
            of_a_chat = ("system", "context", "chat_template_kwargs")
            yield from (name for name in of_a_chat if getattr(self, name))
            if (thinking := self.stated_thinking()) and thinking.is_on:
                yield thinking.field

    def text_prompt(self) -> TextPrompt | None:
        gap = Gap("suffix", self.suffix) if self.suffix else None
        return TextPrompt("prompt", self.prompt, gap) if gap or self.raw or self.template else None

    def conversation(self, earlier: Sequence[Message]) -> Conversation:
        if self.system:
            turns = [message for message in earlier if message.role != "system"]
            earlier = [Message("system", "system", self.system), *turns]
        parts = [*documents(self.files, "files"), *with_images(self.prompt, self.images, "images")]
        return Conversation(
            [*earlier, Message("prompt", "user", parts)],
            format=self.wanted_format(),
            thinking=self.stated_thinking(),
            template_options=TemplateOptions(variables=self.chat_template_kwargs),
            truncation=self.truncation(),
            wording=_TURN_WORDING,
        )


def write_context(messages: Sequence[Message], text: ModelText) -> list[int]:
    """/api/generate's `context` is the conversation so far, as numbers that the caller sends back.

    Each turn is its tokens and then a mark for its role, which is no token. So the next prompt
    goes through the template as a whole, and the count is close to that of the tokens.
    """
    first_mark = len(text.tokenizer.token_bytes)
    return [
        number
        for message in messages
        for number in (*text.encode_text(message.text), first_mark + _ROLES.index(message.role))
    ]


def count_turns(numbers: Sequence[int], text: ModelText) -> int:
    first_mark = len(text.tokenizer.token_bytes)
    return sum(first_mark <= number < first_mark + len(_ROLES) for number in numbers)


def read_context(numbers: Sequence[int], text: ModelText) -> list[Message] | None:
    """None if another server wrote it, or a model with another size of vocabulary."""
    first_mark = len(text.tokenizer.token_bytes)
    messages, start = [], 0
    for at, number in enumerate(numbers):
        if not 0 <= number < first_mark + len(_ROLES):
            return None
        if number >= first_mark:
            said = text.tokenizer.decode(numbers[start:at])
            messages.append(Message("context", _ROLES[number - first_mark], said))
            start = at + 1
    return messages if start == len(numbers) else None
