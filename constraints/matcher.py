"""Grammars to token masks, by llguidance."""

import json
from collections.abc import Collection
from typing import Self

import numpy as np
from llguidance import LLMatcher

from constraints.errors import ConstraintError
from constraints.pieces import Pieces
from constraints.schema.grammar import LIMITS, Grammars
from constraints.types import Logits, Mask


class Matcher:
    """A constraint that a grammar alone enforces."""

    held = 0

    def __init__(self, matcher: LLMatcher, size: int, end_ids: Collection[int]) -> None:
        self._matcher = matcher
        self._size = size
        self._end_ids = end_ids

    @classmethod
    def build(cls, grammars: Grammars, pieces: Pieces, *, any_spelling: bool = False) -> Self:
        """Unless `any_spelling`, text that the grammar forces has only its usual tokens."""
        first, *others = grammars
        if any_spelling or not pieces.spells_spaces:  # In WordPiece, it could end in a space.
            first = {"lark_grammar": first["lark_grammar"] + '\n%llguidance {"no_forcing": true}'}
        grammar = json.dumps({"grammars": [first, *others]})
        inner = LLMatcher(pieces.trie, grammar, log_level=0, limits=LIMITS)
        if warnings := inner.get_grammar_warnings():
            raise ConstraintError("; ".join(warnings))  # Each is something left unenforced.
        matcher = cls(inner, pieces.size, pieces.end_ids)
        matcher.mask()  # Raises now, not in mid-reply, if the grammar is broken or empty.
        return matcher

    @property
    def done(self) -> bool:
        return self._matcher.is_stopped()

    @property
    def grammar(self) -> Self:
        return self

    def mask(self) -> Mask:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def advance(self, token: int, logits: Logits | None = None) -> int:
        self._matcher.consume_token(token)
        self._check()
        return 0

    def take_back(self, count: int) -> None:
        self._matcher.rollback(count)
        self._check()

    def follow(self, tokens: list[int]) -> bool:
        """Whether it could move past them all."""
        return self._matcher.try_consume_tokens(tokens) == len(tokens)

    def would_take(self, tokens: list[int]) -> bool:
        if self._matcher.is_stopped():  # It then takes none, not even the end.
            return all(token in self._end_ids for token in tokens)
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def fork(self) -> Self:
        return type(self)(self._matcher.deep_copy(), self._size, self._end_ids)

    def _check(self) -> None:
        # A matcher never raises, and one that has failed also reads as stopped.
        if self._matcher.is_error():
            problem = self._matcher.get_error().partition("\n")[0]
            raise ConstraintError("no text can meet it" if "NoExtension" in problem else problem)
