"""From one row of logits to one token."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from engines.errors import GenerationError
from engines.types import Logits, Sampling

Weights = NDArray[np.float32]

# Below this, dividing by the temperature overflows, and the result is the argmax anyway.
_GREEDY_BELOW = 1e-5
_GROUP = 256


class Sampler:
    """One choice's randomness, and the history that its penalties need."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int], choice: int = 0) -> None:
        self._sampling = sampling
        seed = None if sampling.seed is None else [sampling.seed % 2**64, choice]
        self._rng = np.random.default_rng(seed)
        self._tokens = list(prompt)
        self._prompt_length = len(self._tokens)
        self._prompt = set(self._tokens) if sampling.repetition_penalty != 1 else set()
        self._written: Counter[int] = Counter()
        self._biased, self._biases = sampling.bias_arrays

    def sample(self, logits: Logits) -> int:
        """Pick the next token. Modifies `logits`, in which forbidden tokens are -inf."""
        self._adjust(logits)
        if self._sampling.temperature < _GREEDY_BELOW:
            token = int(logits.argmax())
        else:
            token = draw(filtered_weights(logits, self._sampling), self._rng)
        self._written[token] += 1
        self._tokens.append(token)
        return token

    def forget(self, tokens: Sequence[int]) -> None:
        """For those that were taken back."""
        self._written -= Counter(tokens)
        del self._tokens[len(self._tokens) - len(tokens) :]

    def _adjust(self, logits: Logits) -> None:
        sampling, prompt, written = self._sampling, self._prompt, self._written
        if sampling.penalty_window is not None:
            start = max(0, len(self._tokens) - sampling.penalty_window)
            prompt = set(self._tokens[start : self._prompt_length])
            written = Counter(self._tokens[max(start, self._prompt_length) :])
        if (penalty := sampling.repetition_penalty) != 1:
            ids = np.fromiter(prompt.union(written), np.intp)
            logits[ids] *= np.where(logits[ids] > 0, 1 / penalty, penalty)
        if sampling.presence_penalty or sampling.frequency_penalty:
            ids = np.fromiter(written.keys(), np.intp)
            counts = np.fromiter(written.values(), np.float32)
            logits[ids] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        logits[self._biased] += self._biases


def filtered_weights(logits: Logits, sampling: Sampling) -> Weights:
    """Unnormalised probabilities after temperature, top-k, top-p and min-p, in that order."""
    weights: Weights = np.exp((logits - logits.max()) / np.float32(sampling.temperature))
    if 0 < sampling.top_k < len(weights):
        weights *= weights >= np.partition(weights, -sampling.top_k)[-sampling.top_k]
    # The best token weighs 1, so min_p is already a weight.
    floor = max(sampling.min_p, _nucleus_floor(weights, sampling.top_p))
    if floor > 0:
        weights *= weights >= floor
    return weights


def _nucleus_floor(weights: Weights, top_p: float) -> float:
    """The weight of the lightest token that it takes to reach `top_p` of the total."""
    if top_p >= 1:
        return 0.0
    total = float(weights.sum())
    # Lighter tokens cannot add up to the part that is cut, so they need no sorting.
    heavy = np.sort(weights[weights >= min(1, (1 - top_p) * total / len(weights))])[::-1]
    last = np.searchsorted(heavy.cumsum(dtype=np.float64), top_p * total)
    return float(heavy[min(int(last), len(heavy) - 1)])


def draw(weights: Weights, rng: np.random.Generator) -> int:
    """Pick an index in proportion to its weight, by an exponential race.

    Batching changes the last bits of the logits. That shifts every boundary of a cumulative sum,
    but changes a race only in a dead heat, so a seed keeps its reply. Racing groups first, then
    the winner's members, needs hundreds of random numbers rather than one for each token.
    """
    groups = np.add.reduceat(weights, np.arange(0, len(weights), _GROUP))
    start = int((groups / rng.standard_exponential(len(groups))).argmax()) * _GROUP
    members = weights[start : start + _GROUP]
    return start + int((members / rng.standard_exponential(_GROUP)[: len(members)]).argmax())


def check_finite(logits: Logits) -> None:
    if not np.isfinite(logits).all():
        raise GenerationError("The model gave non-finite logits. Its weights may be damaged.")


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logprobs: Logits = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logprobs


def best_ids(scores: Logits, count: int) -> list[int]:
    """The ids of the `count` highest finite scores, highest first."""
    count = min(count, len(scores))
    if count == 0:
        return []
    best = np.argpartition(scores, -count)[-count:]
    return [int(id_) for id_ in best[np.argsort(-scores[best])] if np.isfinite(scores[id_])]
