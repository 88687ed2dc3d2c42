"""Guesses at a reply's next tokens, for the model to check in one pass.

A guess never changes what is sampled.
"""

import re
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from constraints.matcher import Matcher
from constraints.types import Mask

LONGEST_DRAFT = 24
# By the length of the match: how often what followed it then follows again, until a reply shows.
_PRIORS = {1: 0.15, 2: 0.3, 3: 0.45, 4: 0.6, 8: 0.8, 32: 0.9}
_LIKELY = 0.85
_PRIOR_WEIGHT, _MEMORY = 3, 0.95
# A grammar that leaves fewer choices than this is between values, where replies repeat themselves.
_FEW_CHOICES = 64
_FREE_SHARE = 0.25  # One that allows more of the vocabulary is within a string.
_RECENT_TOKENS = 64
_PUNCTUATION = re.compile(rb"[^\w\s]")
_REPLY_START = chr(0x10FFFF)
# A draft model's guesses are scored apart by its own confidence, which these bounds sort.
_CONFIDENCES = (0.3, 0.6, 0.9)
_MODEL_PRIORS = (0.25, 0.5, 0.75, 0.92)
_MODEL_PRIOR = 0.6


class _Kind(NamedTuple):
    source: Literal["forced", "prediction", "text", "recent", "model"]
    matched: int = 0
    """For a model, the rank of its confidence."""
    few_choices: bool = False

    @property
    def prior(self) -> float:
        if self.source == "model":
            return _MODEL_PRIORS[self.matched]
        if self.few_choices or (self.source == "prediction" and self.matched > 1):
            return _LIKELY
        return _PRIORS[self.matched] * (2 if self.source == "prediction" else 1)


class _Guess(NamedTuple):
    token: int
    kind: _Kind


class Proposer(NamedTuple):
    """A draft model, as one reply sees it."""

    ask: Callable[[list[int], Mask | None], tuple[int, float] | None]
    """From the draft so far and what may follow, to a token and the model's confidence in it."""
    cost: float
    """Of asking, in steps."""


class Drafter:
    """Keeps tokens as the characters of a string, whose searches are quick and need no index."""

    def __init__(
        self, prompt: Sequence[int], prediction: Sequence[int], pieces: Sequence[bytes]
    ) -> None:
        self._pieces = pieces
        self._text = _as_text(prompt)
        self._prompt_length = len(prompt)
        self._prediction = _REPLY_START + _as_text(prediction) if prediction else ""
        self._record: dict[_Kind, tuple[float, float]] = {}
        self._model_hits = self._model_tries = 0.0
        self._guesses: deque[_Guess] = deque()
        self._drafted = 0
        self._free_at: int | None = None
        """The length of the text at the last mask, if that was within a string."""
        self.accepted = self.rejected = 0
        """Of the tokens drafted from the prediction."""

    def draft(
        self, most: int, least: float, grammar: Matcher | None, proposer: Proposer | None = None
    ) -> list[int]:
        """Tokens with at least that chance of being kept. Leaves `grammar` as it is."""
        self._guesses.clear()
        draft: list[int] = []
        chance, walked, most = 1.0, 0, min(most, LONGEST_DRAFT)
        text, expected_tokens, steps = self._text, 1.0, 1.0
        while True:
            allowed = grammar.mask() if grammar and not self._stays_free(draft) else None
            guess = self._guess(text, allowed)
            if proposer and len(draft) < most and not (guess and self._is_likely(guess)):
                # The time of asking could write tokens at the rate that is reached already.
                forgone = (proposer.cost + least) * expected_tokens / steps
                if chance * self._model_chance >= forgone:
                    guess = self._better(guess, proposer.ask(draft, allowed))
                    steps += proposer.cost
            if not guess or (grammar and allowed is None and not grammar.would_take([guess.token])):
                break
            self._guesses.append(guess)  # One that is too doubtful to try is still scored.
            chance *= self._chance(guess.kind)
            if chance < least or len(draft) >= most:
                break
            expected_tokens, steps = expected_tokens + chance, steps + least
            if grammar:
                walked += 1
                grammar.advance(guess.token)
                if grammar.done:  # The last token needs no logits after it.
                    break
            draft.append(guess.token)
            text += chr(guess.token)
        if grammar and walked:
            grammar.take_back(walked)
        return draft

    def note_mask(self, mask: Mask | None) -> None:
        """The one under which the next token is sampled."""
        is_free = mask is not None and np.count_nonzero(mask) > _FREE_SHARE * len(mask)
        self._free_at = len(self._text) if is_free else None

    def begin_check(self, count: int) -> None:
        """That many of the drafted tokens have run."""
        self._drafted = count

    def note(self, token: int) -> None:
        """Call it with each sampled token."""
        self._text += chr(token)
        # Also while it is not asked, so that a bad patch is forgotten and it is tried again.
        self._model_hits *= _MEMORY
        self._model_tries *= _MEMORY
        if not self._guesses:
            return
        guess = self._guesses[0]
        if guess.kind.source == "model":
            self._model_hits += token == guess.token
            self._model_tries += 1
        hits, tries = self._record.get(guess.kind, (0, 0))
        self._record[guess.kind] = (_MEMORY * hits + (token == guess.token), _MEMORY * tries + 1)
        if token == guess.token:
            self.accepted += self._drafted > 0 and guess.kind.source == "prediction"
            self._guesses.popleft()
            self._drafted -= 1
        else:
            wasted = list(self._guesses)[: max(0, self._drafted)]
            self.rejected += sum(guess.kind.source == "prediction" for guess in wasted)
            self._guesses.clear()

    def forget(self, count: int) -> None:
        self._text, self._free_at = self._text[:-count], None
        self._guesses.clear()

    def _stays_free(self, draft: list[int]) -> bool:
        """Only punctuation ends a string. A mask would tell nothing, and all threads would wait."""
        if self._free_at is None:
            return False
        tokens = [*map(ord, self._text[self._free_at :]), *draft]
        return not any(_PUNCTUATION.search(self._pieces[token]) for token in tokens)

    @property
    def _model_chance(self) -> float:
        return _estimate(self._model_hits, self._model_tries, _MODEL_PRIOR)

    def _is_likely(self, guess: _Guess) -> bool:
        return self._chance(guess.kind) >= _LIKELY

    def _better(self, guess: _Guess | None, proposal: tuple[int, float] | None) -> _Guess | None:
        if not proposal:
            return guess
        proposed = _Guess(proposal[0], _Kind("model", bisect(_CONFIDENCES, proposal[1])))
        return max(proposed, guess or proposed, key=lambda own: self._chance(own.kind))

    def _chance(self, kind: _Kind) -> float:
        if kind.source == "forced":
            return 1
        return _estimate(*self._record.get(kind, (0, 0)), kind.prior)

    def _guess(self, text: str, allowed: Mask | None) -> _Guess | None:
        choices = _FEW_CHOICES if allowed is None else np.count_nonzero(allowed)
        if allowed is not None and choices == 1:
            return _Guess(int(allowed.argmax()), _Kind("forced"))
        few = bool(choices < _FEW_CHOICES)
        matched, token = _sequel(text, text, allowed)
        if self._prediction:
            reply = _REPLY_START + text[self._prompt_length :]
            length, predicted = _sequel(reply, self._prediction, allowed, first=True)
            if length >= max(1, matched):
                return _Guess(predicted, _Kind("prediction", length, few))
        if matched:
            return _Guess(token, _Kind("text", matched, few))
        if allowed is not None and few:
            for token in map(ord, reversed(text[self._prompt_length :][-_RECENT_TOKENS:])):
                if allowed[token] and _PUNCTUATION.search(self._pieces[token]):
                    return _Guess(token, _Kind("recent", 0, few))
        return None


def _estimate(hits: float, tries: float, prior: float) -> float:
    return (hits + _PRIOR_WEIGHT * prior) / (tries + _PRIOR_WEIGHT)


def _as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


def _sequel(
    text: str, source: str, allowed: Mask | None, *, first: bool = False
) -> tuple[int, int]:
    """The longest ending of `text` that an allowed token follows in `source`, and that token."""
    search, longest = source.find if first else source.rfind, (0, 0)
    for length in _PRIORS:
        ending = text[-length:]
        if (found := search(ending, 0, len(source) - 1)) < 0:
            break
        token = ord(source[found + len(ending)])
        if allowed is None or allowed[token]:
            longest = length, token
    return longest
