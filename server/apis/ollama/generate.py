"""/api/generate's wire type: one turn of a conversation, a raw text, or a gap to fill."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

from pydantic import field_validator, model_validator

from engines.prompts.conversation import Conversation, Message
from server.apis.ollama.chat import WORDING, Images, with_images
from server.apis.ollama.fields import Generating
from server.core.passage import Gap, Passage
from server.http.wire import Many, invalid_at, unbuilt_fields, unsupported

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
        if self.images and self.passage():
            remedy = "Remove it, or 'raw', 'template' and 'suffix'."
            raise unsupported("'images' without the model's chat template", remedy, "images")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.passage():
            yield from (name for name in ("system", "context", "think") if getattr(self, name))

    def passage(self) -> Passage | None:
        gap = Gap("suffix", self.suffix) if self.suffix else None
        return Passage("prompt", self.prompt, gap) if gap or self.raw or self.template else None

    def conversation(self, earlier: Sequence[Message]) -> Conversation:
        if self.system:
            turns = [message for message in earlier if message.role != "system"]
            earlier = [Message("system", "system", self.system), *turns]
        return Conversation(
            [*earlier, Message("prompt", "user", with_images(self.prompt, self.images, "images"))],
            format=self.wanted_format(),
            thinking=self.thinking(),
            truncation=self.truncation(),
            wording=_WORDING,
        )
