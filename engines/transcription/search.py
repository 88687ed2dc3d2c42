"""Writes one text for a window, token by token, under Whisper's rules for timestamps."""

import zlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

import numpy as np

from engines.errors import GenerationError
from engines.transcription.tokens import WhisperTokens
from engines.types import Logits, Span

T = TypeVar("T")
Steps: TypeAlias = Generator[Span, Logits, T]
"""It yields what it needs run, in a batch with others, and is sent the last token's logits."""

_LATEST_FIRST_TIMESTAMP = 50
_MOST_COMPRESSION = 2.4
_CHECKED_EVERY = 32
_CERTAIN_LOOP = 6
_LOOP_TOKENS = 8


@dataclass
class Attempt:
    temperature: float
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    """They include that of any end token, which `tokens` lacks."""
    compression_ratio: float = 0

    @property
    def is_complete(self) -> bool:
        return len(self.logprobs) > len(self.tokens)

    @property
    def avg_logprob(self) -> float:
        return sum(self.logprobs) / len(self.logprobs)

    @property
    def first_word_logprob(self) -> float:
        """A time comes before it."""
        return sum(self.logprobs[1:2])

    @property
    def repeats(self) -> bool:
        return self.compression_ratio > _MOST_COMPRESSION

    def before_its_loop(self) -> "Attempt":
        """If it never ended: up to where it first says some tokens again."""
        if self.is_complete or not self.repeats:
            return self
        firsts, starts = dict[tuple[int, ...], int](), range(len(self.tokens))
        runs = (tuple(self.tokens[start : start + _LOOP_TOKENS]) for start in starts)
        end = next((n for n, run in enumerate(runs) if firsts.setdefault(run, n) != n), None)
        return replace(self, tokens=self.tokens[:end], logprobs=self.logprobs[:end])


def search(
    own: WhisperTokens, slot: int, prompt: Sequence[int], most: int, temperature: float
) -> Steps[Attempt]:
    """Its random numbers depend on nothing but the temperature."""
    attempt, rng = Attempt(temperature), np.random.default_rng(round(1000 * temperature))
    span, tokens = Span(slot, 0, prompt, 1), attempt.tokens
    while len(tokens) < most:
        token, logprob = _pick((yield span), tokens, own, temperature, rng)
        attempt.logprobs.append(logprob)
        if token == own.end:
            break
        tokens.append(token)
        if not len(tokens) % _CHECKED_EVERY and _compression(own.text(tokens)) > _CERTAIN_LOOP:
            break
        span = Span(slot, span.start + len(span.tokens), [token], 1)
    attempt.compression_ratio = _compression(own.text(tokens))
    return attempt


def _compression(text: str) -> float:
    return len(data := text.encode()) / len(zlib.compress(data))


def _pick(
    logits: Logits,
    written: Sequence[int],
    own: WhisperTokens,
    temperature: float,
    rng: np.random.Generator,
) -> tuple[int, float]:
    _mask(logits, written, own)
    if not np.isfinite(best := logits.max()):
        raise GenerationError("The model gave non-finite values. Its weights may be damaged.")
    weights, first = np.exp(logits - best), own.first_timestamp
    # A time's probability is spread over its neighbours, so all of them count together.
    if weights[first:].sum() > weights[:first].max():
        logits[:first], weights[:first] = -np.inf, 0
    noise = rng.gumbel(size=len(logits)) * temperature if temperature else None
    token = int(np.argmax(logits if noise is None else logits + noise))
    return token, float(logits[token] - best - np.log(weights.sum()))


def _mask(logits: Logits, written: Sequence[int], own: WhisperTokens) -> None:
    """A segment is a time, some text and a later time. None begins before the last has ended."""
    first = own.first_timestamp
    logits[own.suppressed] = -np.inf
    if not written:
        logits[:first] = logits[first + _LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
        return
    latest = next(token for token in reversed(written) if token >= first)
    if written[-1] < first:
        logits[first : latest + 1] = -np.inf
    elif len(written) > 1 and written[-2] < first:
        logits[: own.end] = logits[first:latest] = -np.inf
    else:
        logits[first:] = -np.inf
