"""The samplers as steps that can come in any order, each on the tokens that those before left.

Runners have only the usual order built in. For any other they give back a row's logits, so that
these steps are the same on every engine. Tokens that tie are kept or dropped together.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from engines.generation.sampling import Places, candidates
from engines.sampling_params import GREEDY_BELOW, Sampling
from engines.types import Ids, Logits

Floats = NDArray[np.float64]

_ZIPF_TOKENS = 100  # Mirostat 1 fits its law to so many.
_FIRST_DISTANCE, _WIDENING = 2.0, 2.0


class Candidates(NamedTuple):
    ids: Places
    """In order."""
    logits: Floats
    """All finite: in double precision, no order of penalties and temperatures overflows."""

    @classmethod
    def of(cls, logits: Logits, usual: Sampling) -> Self:
        """Those that are allowed, after the samplers that a runner has too, which are quick."""
        has_filter = usual.top_k or usual.top_p < 1 or usual.min_p
        ids = candidates(logits, usual)[0] if has_filter else None
        ids = np.flatnonzero(logits > -np.inf) if ids is None else ids[logits[ids] > -np.inf]
        return cls(ids, np.divide(logits[ids], usual.temperature, dtype=np.float64))

    @property
    def logprobs(self) -> Floats:
        shifted: Floats = self.logits - self.logits.max()
        shifted -= math.log(np.exp(shifted).sum())
        return shifted

    def repeated(self, ids: Ids, penalty: float) -> Self:
        places, logits = self._places(ids)[0], self.logits.copy()
        logits[places] *= np.where(logits[places] > 0, 1 / penalty, penalty)
        return self._replace(logits=logits)

    def lowered(self, ids: Ids, amounts: NDArray[np.float32]) -> Self:
        (places, is_here), logits = self._places(ids), self.logits.copy()
        logits[places] -= amounts[is_here]
        return self._replace(logits=logits)

    def temperature(self, middle: float, spread: float = 0, exponent: float = 1) -> Self:
        """With a spread it is dynamic: highest where all are equally likely."""
        if spread and len(self.ids) > 1:
            logprobs, least = self.logprobs, max(0, middle - spread)
            evenness = _entropy(logprobs, np.exp(logprobs)) / math.log(len(logprobs))
            middle = least + (middle + spread - least) * min(1, evenness) ** exponent
        if middle < GREEDY_BELOW:
            return self._only(np.array([self.logits.argmax()]))
        return self._replace(logits=self.logits / middle)

    def top_k(self, count: int) -> Self:
        return self._within(-self.logits, -math.inf, count)

    def top_p(self, share: float, min_keep: int) -> Self:
        distances = self.logits.max() - self.logits
        return self._within(distances, _reaching(share, distances, np.exp(-distances)), min_keep)

    def min_p(self, share: float, min_keep: int) -> Self:
        return self._within(self.logits.max() - self.logits, -math.log(share), min_keep)

    def typical(self, share: float, min_keep: int) -> Self:
        """Those whose surprise is nearest to the expected one."""
        chances = np.exp(logprobs := self.logprobs)
        distances = np.abs(logprobs + _entropy(logprobs, chances))
        return self._within(distances, _reaching(share, distances, chances), min_keep)

    def top_n_sigma(self, count: float) -> Self:
        return self._within(self.logits.max() - self.logits, count * float(self.logits.std()))

    def xtc(self, threshold: float, min_keep: int) -> Self:
        """Of those that are at least that likely, only the least likely stays."""
        if not (is_likely := np.exp(self.logprobs) >= threshold).any():
            return self
        left = np.flatnonzero(self.logits <= self.logits[is_likely].min())
        return self._only(left) if len(left) >= min_keep else self

    def mirostat_1(self, mu: float, vocab_size: int) -> Self:
        """The top-k that gives a surprise of `mu` bits under Zipf's law, fitted to the best."""
        best = np.sort(self.top_k(_ZIPF_TOKENS).logits)[::-1][:_ZIPF_TOKENS]
        ranks = np.diff(np.log(np.arange(1, len(best) + 1)))
        if len(best) < 2 or not (slope := float(ranks @ -np.diff(best) / (ranks @ ranks))):
            return self
        excess, log_size = slope - 1, math.log(vocab_size)
        scale = excess / -math.expm1(-excess * log_size) if excess else 1 / log_size
        log_count = (mu * math.log(2) + math.log(scale)) / slope
        return self if log_count >= log_size else self.top_k(max(1, int(math.exp(log_count))))

    def mirostat_2(self, mu: float) -> Self:
        """Those with a surprise of no more than `mu` bits."""
        return self._within(-self.logprobs, mu * math.log(2))

    def _within(self, distances: Floats, limit: float, min_keep: int = 1) -> Self:
        """Or as many of the nearest as must be kept."""
        places, least = np.flatnonzero(distances <= limit), min(max(1, min_keep), len(distances))
        if len(places) < least:
            places = np.flatnonzero(distances <= np.partition(distances, least - 1)[least - 1])
        return self._only(places)

    def _only(self, places: Places) -> Self:
        return self._replace(ids=self.ids[places], logits=self.logits[places])

    def _places(self, ids: Ids) -> tuple[Places, NDArray[np.bool_]]:
        """Of those ids that are here, and which they are."""
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        is_here = self.ids[places] == ids
        return places[is_here], is_here


def _entropy(logprobs: Floats, chances: Floats) -> float:
    return -float((logprobs * chances).sum())


def _reaching(share: float, distances: Floats, weights: Floats) -> float:
    """The least distance within which lies that share of the weight. Sorts only the near ones."""
    goal, limit, furthest = share * weights.sum(), _FIRST_DISTANCE, distances.max()
    while True:
        near = np.flatnonzero(distances <= limit)
        if limit >= furthest or (len(near) and weights[near].sum() >= goal):
            break
        limit *= _WIDENING if limit < 1e3 else math.inf  # No weight lies that far.
    near = near[np.argsort(distances[near])]
    last = int(np.searchsorted(weights[near].cumsum(), goal))
    return float(distances[near[min(last, len(near) - 1)]])
