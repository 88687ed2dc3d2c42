"""The request's wire types."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from pydantic import ValidationInfo, field_validator

from server.apis.openai import unbuilt
from server.apis.openai.chat.fields import PromptFields
from server.apis.openai.parts import Content, images_in
from server.apis.openai.sampling import SamplingFields
from server.core.decoding import Decoding
from server.core.values import Amount
from server.http.wire import WireModel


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
