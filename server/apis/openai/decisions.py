"""/v1/decisions."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from engines.prompts.questions import Option, Question, yes_or_no
from server.apis.openai.parts import Content, parts_of, refuse_unreadable
from server.apis.openai.responses.items import REFERENCE, Input, Item, as_messages
from server.apis.openai.shapes import response_usage
from server.core.context import RequestContext
from server.core.decisions import MOST_OPTIONS, MOST_QUESTIONS, Distribution, decide, transcript
from server.core.validation import Json, Shape, WireModel, invalid_at, missing

_LISTS = {"choice": "choices", "score": "levels"}


class DecisionChoice(WireModel):
    value: Any = Field(json_schema_extra={"type": ["string", "boolean"]})
    description: str | None = None

    @field_validator("value")
    @classmethod
    def _is_text_or_a_flag(cls, value: Any) -> Any:
        if not isinstance(value, str | bool):
            raise ValueError("it must be a string, true or false")
        return value


class DecisionLevel(WireModel):
    label: str
    description: str | None = None


class DecisionQuestion(WireModel):
    type: Literal["predicate", "choice", "score"]
    name: str | None = None
    instructions: Content
    choices: list[DecisionChoice] | None = Field(None, max_length=MOST_OPTIONS, fail_fast=True)
    levels: list[DecisionLevel] | None = Field(None, max_length=MOST_OPTIONS, fail_fast=True)

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        refuse_unreadable(self.instructions, "instructions")
        for index, part in enumerate(self.instructions):
            if part.is_file:
                raise invalid_at("a file belongs in 'input'", "instructions", index)
        for kind, key in _LISTS.items():
            if self.type == kind and getattr(self, key) is None:
                raise missing(key)
            if self.type != kind and getattr(self, key):
                raise invalid_at(f"it needs 'type' to be '{kind}'", key)
        return self

    def neutral(self, field: str) -> Question:
        instructions = parts_of(self.instructions, f"{field}.instructions")
        if self.type == "predicate":
            return Question(field, self.type, instructions, yes_or_no())
        options = [Option(own.value, own.description) for own in self.choices or ()]
        options += (Option(own.label, own.description) for own in self.levels or ())
        return Question(f"{field}.{_LISTS[self.type]}", self.type, instructions, options)


class DecisionRequest(WireModel):
    harmless = frozenset({"prompt_cache_key", "prompt_cache_options", "safety_identifier", "user"})

    model: str | None = None
    input: Input
    questions: Annotated[
        list[DecisionQuestion], Field(min_length=1, max_length=MOST_QUESTIONS, fail_fast=True)
    ]

    @field_validator("input")
    @classmethod
    def _can_be_read(cls, items: list[Item]) -> list[Item]:
        """All of it is being asked about."""
        if not items:
            raise ValueError("it must not be empty")
        for index, item in enumerate(items):
            if item.type == REFERENCE or not item.speaker:
                raise invalid_at("it must be a message, a call or its output", index, "type")
            if item.type == "message":
                refuse_unreadable(item.content, index, "content")
        return items


class _Probability(Shape):
    value: str | bool | int
    probability: float
    label: str = ""


class DecisionAnswer(Shape):
    type: Literal["predicate", "choice", "score"]
    name: str | None
    probability: float = 0
    choice: str | bool = ""
    score: float = 0
    confidence: float = 0
    probabilities: list[_Probability] = []


class Decision(Shape):
    model: str
    answers: list[DecisionAnswer]
    usage: dict[str, int | dict[str, int]]


async def create_decision(request: RequestContext, asked: DecisionRequest) -> Json:
    name = await request.model_name(asked.model)
    evidence = await request.off_loop(lambda: transcript(as_messages(asked.input)))
    questions = [own.neutral(f"questions[{n}]") for n, own in enumerate(asked.questions)]
    decided = await decide(request, name, evidence, "input", questions)
    answers = zip(asked.questions, decided.answers, strict=True)
    return {
        "model": name,
        "answers": [
            {"type": own.type, "name": own.name, **_answer(found)} for own, found in answers
        ],
        "usage": response_usage(decided.tokens, decided.cached_tokens),
    }


def _answer(found: Distribution) -> Json:
    kind, values = found.question.kind, [option.value for option in found.question.options]
    if kind == "predicate":
        return {"probability": found.probabilities[0]}
    shares = list(zip(values, found.probabilities, strict=True))
    if kind == "choice":
        own: Json = {"choice": values[found.best]}
        listed = [{"value": value, "probability": share} for value, share in shares]
    else:
        own = {"score": found.mean}
        listed = [{"value": n, "label": v, "probability": p} for n, (v, p) in enumerate(shares)]
    return own | {"confidence": found.confidence, "probabilities": listed}
