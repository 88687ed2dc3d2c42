"""/api/generate's wire type: one turn of a conversation, a raw text, or a gap to fill.

Its `context` is the conversation so far, as numbers that the caller sends back. Each turn is its
tokens and then a mark for its role, which is no token. So the next prompt goes through the
template as a whole, and the count is close to that of the tokens.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from pydantic import field_validator, model_validator

from engines.prompts.conversation import Conversation, Message, Role, TemplateOptions
from engines.prompts.text import ModelText
from server.apis.ollama.chat import WORDING, Images, with_images
from server.apis.ollama.fields import Generating
from server.core.text_prompt import Gap, TextPrompt
from server.core.validation import Many, invalid_at, unbuilt_fields, unsupported

_ROLES: tuple[Role, ...] = ("system", "user", "assistant")
_ONLY_THE_PROMPT = re.compile(r"\{\{-? *\.Prompt *-?\}\}")
_WORDING = replace(
    WORDING, fields={"messages": "prompt", "messages[].role": "context", "chat_template": "model"}
)


class GenerateRequest(Generating):
    unbuilt = {
        **Generating.unbuilt,
        **unbuilt_fields("messages tools", [], remedy="Use /api/chat."),
    }

    prompt: str = ""
    images: Images = []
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
        if self.images and self.text_prompt():
            remedy = "Remove it, or 'raw', 'template' and 'suffix'."
            raise unsupported("'images' without the model's chat template", remedy, "images")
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
        return Conversation(
            [*earlier, Message("prompt", "user", with_images(self.prompt, self.images, "images"))],
            format=self.wanted_format(),
            thinking=self.stated_thinking(),
            template_options=TemplateOptions(variables=self.chat_template_kwargs),
            truncation=self.truncation(),
            wording=_WORDING,
        )


def write_context(messages: Sequence[Message], text: ModelText) -> list[int]:
    first_mark = len(text.tokenizer.token_bytes)
    return [
        number
        for message in messages
        for number in (
            *text.encode_text(message.text),
            first_mark + _ROLES.index(message.role),
        )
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
