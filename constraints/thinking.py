"""A model's thoughts: they come before its answer, and before any constraint starts."""

import copy
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from constraints.matcher import Matcher
from constraints.types import Constraint, Logits, Mask
from tokenizers_ext.stops import open_match
from tokenizers_ext.tokenizer import Tokenizer

_PAIRS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
# Tokens of white space between the thoughts and the answer. They belong to neither.
_BLANKS = 2


@dataclass(frozen=True)
class Markers:
    tokenizer: Tokenizer
    opener: str
    closer: str

    @classmethod
    def of(cls, tokenizer: Tokenizer, template: str) -> Self | None:
        pairs = (pair for pair in _PAIRS if pair[0] in template or pair[1] in template)
        return next((cls(tokenizer, *pair) for pair in pairs), None)


class Thoughts(NamedTuple):
    """Where a reply stands. Immutable."""

    markers: Markers
    stage: Literal["may start", "thinking", "ended", "answer"]
    pending: bytes = b""
    length: int = 0
    """Tokens in this stage."""
    released: bytes = b""
    """The thoughts that the last token let out."""
    has_begun: bool = False

    @classmethod
    def after(cls, prompt: tuple[int, ...], markers: Markers) -> Self:
        """The template may have opened the block, or closed it already."""
        ending = markers.tokenizer.decode(prompt[-16:]).rstrip()
        if ending.endswith(markers.opener):
            return cls(markers, "thinking")
        return cls(markers, "ended" if ending.endswith(markers.closer) else "may start")

    def feed(self, token: int, *, last: bool = False) -> "Thoughts":
        """If the next state is "answer", the token is the answer's."""
        markers, tokenizer = self.markers, self.markers.tokenizer
        piece = tokenizer.token_bytes[token]
        if self.stage == "may start" and piece == markers.opener.encode():
            return Thoughts(markers, "thinking")
        if self.stage == "ended" and piece.isspace() and self.length < _BLANKS:
            return Thoughts(markers, "ended", length=self.length + 1)
        if self.stage != "thinking":
            return Thoughts(markers, "answer")
        closer = markers.closer.encode()
        text = self.pending + piece * (token not in tokenizer.special_ids or piece == closer)
        text = text if self.has_begun else text.lstrip()
        before, closed, after = text.partition(closer)
        if closed:
            return Thoughts(markers, "ended", released=before.rstrip() + after.rstrip())
        shown = text[: len(text) if last else open_match(text, closer)].rstrip()
        begun = self.has_begun or bool(shown)
        return Thoughts(markers, "thinking", text[len(shown) :], self.length + 1, shown, begun)


class Thinking:
    """Lets a model think for at most `budget` tokens, and then keeps it to `answer`."""

    def __init__(
        self,
        thoughts: Thoughts,
        answer: Constraint | None,
        budget: int | None,
        size: int,
        end_ids: Collection[int],
    ) -> None:
        markers, tokenizer = thoughts.markers, thoughts.markers.tokenizer
        self._thoughts = thoughts
        self._answer = answer
        self._budget = budget
        self._ends = np.zeros(size, np.bool_)
        self._ends[list(end_ids)] = True
        self._opener = tokenizer.token_to_id(markers.opener)
        self._closing = tokenizer.encode(markers.closer)
        ids = (self._opener, tokenizer.token_to_id(markers.closer))
        self._marker_ids = [id_ for id_ in ids if id_ is not None]
        self._blank_ids = [
            i
            for t in ("\n", "\n\n")
            for i in tokenizer.encode(t)
            if tokenizer.token_bytes[i].isspace()
        ]

    @property
    def done(self) -> bool:
        return bool(self._answer and self._answer.done and self._thoughts.stage == "answer")

    @property
    def held(self) -> int:
        return self._answer.held if self._answer else 0

    @property
    def grammar(self) -> Matcher | None:
        return self._answer.grammar if self._answer and self._thoughts.stage == "answer" else None

    def mask(self) -> Mask | None:
        stage, count = self._thoughts.stage, self._thoughts.length
        if stage == "thinking" and self._budget is not None and count >= self._budget:
            forced = np.zeros_like(self._ends)
            forced[self._closing[count - self._budget]] = True
            return forced
        if stage == "thinking":
            return ~self._ends if self._answer else None
        answer = self._answer.mask() if self._answer else None
        mask = np.ones_like(self._ends) if answer is None else answer.copy()
        mask[self._marker_ids] = False
        if stage == "may start" and self._opener is not None and self._budget != 0:
            mask[self._opener] = True
        if stage == "ended" and count < _BLANKS:
            mask[self._blank_ids] = True
        return mask if mask.any() else answer

    def advance(self, token: int, logits: Logits | None = None) -> int:
        self._thoughts = self._thoughts.feed(token)
        if self._answer and self._thoughts.stage == "answer":
            return self._answer.advance(token, logits)
        return 0

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._answer = self._answer and self._answer.fork()
        return twin
