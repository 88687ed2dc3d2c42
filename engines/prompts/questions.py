"""A question with fixed options, as the prompts after which a model would write its answer."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from engines.cache.slots import shared_length
from engines.errors import invalid_value
from engines.prompts.conversation import Conversation, Message, Part, Thinking, Wording
from engines.prompts.prompt import Prompt, prompt_for
from engines.prompts.text import ModelText

_OPENING = "Answer:"
_NO_THINKING = Thinking("", "none")


@dataclass(frozen=True)
class Option:
    value: str | bool
    description: str | None = None

    @property
    def spelled(self) -> str:
        """In quotes, so that none is the beginning of another."""
        return json.dumps(self.value, ensure_ascii=False)


@dataclass(frozen=True)
class Question:
    field: str
    kind: Literal["predicate", "choice", "score"]
    instructions: Sequence[Part]
    options: Sequence[Option]
    """A predicate's are yes and no, and a score's go from low to high."""

    def listings(self) -> list[list[Option]]:
        """A model favours some places in a list, so it sees each list from both ends."""
        listed = list(self.options)
        if self.kind == "predicate":
            return [listed]
        if self.kind == "choice":
            listed.sort(key=lambda option: (str(option.value).casefold(), option.spelled))
        return [listed, listed[::-1]]


def yes_or_no(if_yes: str | None = None, if_no: str | None = None) -> list[Option]:
    return [Option("yes", if_yes), Option("no", if_no)]


@dataclass(frozen=True)
class Posed:
    prompt: Prompt
    answers: dict[tuple[int, ...], int]
    """The tokens that may follow it, and the index of the option that they spell."""


def conversation_of(parts: Sequence[Part], field: str) -> Conversation:
    wording = Wording({"messages": field, "messages[].role": field, "chat_template": "model"})
    return Conversation([Message(field, "user", parts)], wording=wording)


def pose(
    evidence: Conversation, question: Question, listing: Sequence[Option], text: ModelText
) -> Posed:
    """The question comes last, so that all share the evidence's cached tokens."""
    [given] = evidence.messages
    parts = [*given.parts, "\nQuestion:", *question.instructions, _offer(listing)]
    messages = [replace(given, content=parts), Message("", "assistant", _OPENING)]
    asked = replace(evidence, messages=messages, thinking=_NO_THINKING, continued_by=given.field)
    prompt, opening = prompt_for(asked, text), text.encode_text(_OPENING)
    answers: dict[tuple[int, ...], int] = {}
    for index, spelled in _spellings(question.options):
        tokens = tuple(text.encode_text(f"{_OPENING} {spelled}"))
        if (first := answers.setdefault(tokens, index)) != index:
            pair = f"{question.options[first].spelled:.80} and {spelled:.80}"
            raise invalid_value(question.field, f"this model reads {pair} alike. Reword one.")
    # Under some tokenizers, the opening's end joins the answer's start.
    kept = min(shared_length(opening, list(tokens)) for tokens in answers)
    ids = prompt.ids[: len(prompt.ids) - len(opening) + kept]
    return Posed(replace(prompt, ids=ids), {own[kept:]: index for own, index in answers.items()})


def _offer(listing: Sequence[Option]) -> str:
    if not any(option.description for option in listing):
        return f"Options: {', '.join(option.spelled for option in listing)}"
    lines = (": ".join(filter(None, [own.spelled, own.description])) for own in listing)
    return "Options:\n" + "\n".join(lines)


def _spellings(options: Sequence[Option]) -> Iterator[tuple[int, str]]:
    """A model may well begin its answer with a capital."""
    taken = {option.value for option in options}
    yield from enumerate(option.spelled for option in options)
    for index, option in enumerate(options):
        own = option.value
        if isinstance(own, str) and (capital := own[:1].upper() + own[1:]) not in taken:
            taken.add(capital)
            yield index, Option(capital).spelled
