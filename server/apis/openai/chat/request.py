"""The request's wire types."""

from typing import Literal

from pydantic import ValidationInfo, field_validator

from server.apis.openai.chat import unbuilt
from server.apis.openai.chat.fields import PromptFields
from server.apis.openai.chat.parts import Content
from server.apis.openai.sampling import Alternatives, SamplingFields
from server.http.wire import WireModel


class Prediction(WireModel):
    type: Literal["content"]
    content: Content


class ChatRequest(SamplingFields, PromptFields):
    unbuilt = unbuilt.REQUEST_FIELDS

    prediction: Prediction | None = None
    verbosity: Literal["low", "medium", "high"] = "medium"
    logprobs: bool = False
    top_logprobs: Alternatives = 0

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs 'logprobs' to be true")
        return count
