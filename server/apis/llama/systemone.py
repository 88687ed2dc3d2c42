"""/v1/systemone: typed questions about a state."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from engines.prompts.conversation import Document, Image, Part
from engines.prompts.questions import Option, Question, yes_or_no
from server.core.context import RequestContext
from server.core.decisions import MOST_QUESTIONS, Distribution, decide
from server.core.validation import (
    AsText,
    Json,
    Many,
    Shape,
    WireModel,
    as_text,
    invalid_at,
    unbuilt_fields,
)

_CRITERIA = {
    "choice": "an object that maps each option to its description, or to null",
    "score": "a list of the levels' descriptions, the lowest first",
    "noul": "an object with the descriptions of 'true' and 'false'",
}


class TypedQuestion(WireModel):
    type: Literal["choice", "score", "noul"]
    instructions: AsText
    criteria: Any = None

    @model_validator(mode="after")
    def _criteria_go_with_its_type(self) -> Self:
        match self.type, self.criteria:
            case ("choice", dict()) | ("score", list()) | ("noul", None):
                return self
            case "noul", dict(described) if described.keys() <= {"true", "false"}:
                return self
        raise invalid_at(f"it must be {_CRITERIA[self.type]}", "criteria")

    def neutral(self, field: str) -> Question:
        field, asked = f"{field}.criteria", [self.instructions]
        if self.type == "score":
            return Question(field, "score", asked, [Option(as_text(own)) for own in self.criteria])
        described = {k: None if v is None else as_text(v) for k, v in (self.criteria or {}).items()}
        if self.type == "choice":
            return Question(field, "choice", asked, [Option(*own) for own in described.items()])
        options = yes_or_no(described.get("true"), described.get("false"))
        return Question(field, "predicate", asked, options)


class SystemOneRequest(WireModel):
    unbuilt = unbuilt_fields("stream", False)

    model: str | None = None
    state: Any = None
    files: Many[str] = []
    images: Many[str] = []
    questions: dict[str, TypedQuestion] = Field(
        min_length=1, max_length=MOST_QUESTIONS, fail_fast=True
    )

    @model_validator(mode="after")
    def _has_something_to_judge(self) -> Self:
        if self.state is None and not (self.files or self.images):
            raise invalid_at("it must be a string, an object or a list", "state")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        for key, question in self.questions.items():
            yield from question.unknown_fields(f"questions.{key[:100]}.")

    def evidence(self) -> list[Part]:
        """The images of a state of chat messages come before its text, and leave it."""
        parts: list[Part] = [Document(f"files[{n}]", own) for n, own in enumerate(self.files)]
        parts += (Image(f"images[{n}]", own) for n, own in enumerate(self.images))
        is_wrapped = isinstance(self.state, dict)
        messages = self.state.get("messages") if is_wrapped else self.state
        for index, message in enumerate(messages if isinstance(messages, list) else ()):
            if isinstance(message, dict) and isinstance(message.get("content"), list):
                field = f"state{'.messages' * is_wrapped}[{index}].content"
                found = [_image(own, f"{field}[{n}]") for n, own in enumerate(message["content"])]
                kept = zip(message["content"], found, strict=True)
                message["content"] = [own for own, image in kept if not image]
                parts += filter(None, found)
        return parts if self.state is None else [*parts, as_text(self.state)]


def _image(part: Any, field: str) -> Image | None:
    match part:
        case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
            return Image(field, url, "image_url")
    return None


class TypedAnswer(Shape):
    type: Literal["choice", "score", "noul"]
    choice: str = ""
    score: float = 0
    noul: float = 0
    legend: dict[str, Any] = {}
    probabilities: dict[str, float] = {}
    confidence: float = 0


class TypedAnswers(Shape):
    model: str
    answers: dict[str, TypedAnswer]
    usage: dict[str, int]


async def answer_questions(request: RequestContext, asked: SystemOneRequest) -> Json:
    name = await request.model_name(asked.model)
    questions = [own.neutral(f"questions.{key[:100]}") for key, own in asked.questions.items()]
    decided = await decide(
        request, name, await request.off_loop(asked.evidence), "state", questions
    )
    answers = zip(asked.questions.items(), decided.answers, strict=True)
    return {
        "model": name,
        "answers": {
            key: {"type": own.type, **_answer(own, found)} for (key, own), found in answers
        },
        "usage": {"input_tokens": decided.tokens, "output_tokens": 0},
    }


def _answer(asked: TypedQuestion, found: Distribution) -> Json:
    if asked.type == "noul":
        return {"noul": found.probabilities[0]}
    if asked.type == "choice":
        keys = list(asked.criteria)
        own: Json = {"choice": keys[found.best]}
    else:
        keys = list(map(str, range(len(asked.criteria))))
        own = {"score": found.mean, "legend": dict(zip(keys, asked.criteria, strict=True))}
    shares = dict(zip(keys, found.probabilities, strict=True))
    return own | {"probabilities": shares, "confidence": found.confidence}
