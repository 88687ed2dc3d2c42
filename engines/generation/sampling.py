"""From one row of logits to one token."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from engines.errors import GenerationError
from engines.types import Logits, Sampling

Weights = NDArray[np.float32]
Ids = NDArray[np.intp]

# Below this, dividing by the temperature overflows, and the result is the argmax anyway.
_GREEDY_BELOW = 1e-5
_GROUP = 256


class Sampler:
    """One choice's randomness, and the history that its penalties need."""

    def __init__(self, sampling: Sampling, prompt: Iterable[int], choice: int = 0) -> None:
        self._sampling = sampling
        seed = None if sampling.seed is None else [sampling.seed % 2**64, choice]
        self._rng = np.random.default_rng(seed)
        self._coming_noise = deque[NDArray[np.float64]]()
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
            token = draw(*candidates(logits, self._sampling), self._noise(0, len(logits)))
            self._coming_noise.popleft()
        self._written[token] += 1
        self._tokens.append(token)
        return token

    def guess(self, logits: Logits, ahead: int) -> tuple[int, float]:
        """What it would pick after `ahead` more tokens, if those logits were right, and its share.

        It uses the randomness of that later pick, and so agrees with it far more often than chance.
        """
        self._adjust(logits)
        if self._sampling.temperature < _GREEDY_BELOW:
            return int(logits.argmax()), 1 / float(_weights(logits, 1).sum())
        ids, weights = candidates(logits, self._sampling)
        token = draw(ids, weights, self._noise(ahead, len(logits)))
        return token, float(weights[token if ids is None else ids == token].sum() / weights.sum())

    def _noise(self, ahead: int, size: int) -> NDArray[np.float64]:
        while len(self._coming_noise) <= ahead:
            self._coming_noise.append(self._rng.standard_exponential(noise_size(size)))
        return self._coming_noise[ahead]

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


def candidates(logits: Logits, sampling: Sampling) -> tuple[Ids | None, Weights]:
    """What temperature, top-k, top-p and min-p leave, in that order. None stands for all ids.

    Weights are not normalised. Each filter first drops, in one pass, what cannot matter to it.
    """
    ids = _top_k(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
    weights = _weights(logits if ids is None else logits[ids], sampling.temperature)
    if sampling.top_p >= 1 and not sampling.min_p:
        return ids, weights
    total = float(weights.sum())
    # Lighter tokens cannot add up to the part that is cut. The best token weighs 1.
    light = min(1, max(sampling.min_p, (1 - sampling.top_p) * total / len(weights)))
    places = np.flatnonzero(weights >= light)
    if sampling.top_p < 1:
        heavy = np.sort(weights[places])[::-1]
        last = np.searchsorted(heavy.cumsum(dtype=np.float64), sampling.top_p * total)
        places = places[weights[places] >= heavy[min(int(last), len(heavy) - 1)]]
    return places if ids is None else ids[places], weights[places]


def _weights(logits: Logits, temperature: float) -> Weights:
    weights: Weights = logits - logits.max()
    weights *= np.float32(math.log2(math.e) / temperature)
    return np.exp2(weights, out=weights)


def _top_k(logits: Logits, count: int) -> Ids:
    """With any that tie for the last place."""
    tops = logits[: len(logits) - len(logits) % _GROUP].reshape(_GROUP, -1).max(axis=0)
    bound = np.partition(tops, -count)[-count] if count <= len(tops) else -np.inf
    ids = np.flatnonzero(logits >= bound)
    best: Ids = ids[logits[ids] >= np.partition(logits[ids], -count)[-count]]
    return best


def noise_size(vocab_size: int) -> int:
    return -(-vocab_size // _GROUP) + _GROUP


def draw(ids: Ids | None, weights: Weights, noise: NDArray[np.float64]) -> int:
    """Pick an id in proportion to its weight, by a race on exponential noise.

    Batching changes the last bits of the logits. That shifts every boundary of a cumulative sum,
    but changes a race only in a dead heat, so a seed keeps its reply. Racing groups first, then
    the winner's members, needs hundreds of random numbers rather than one for each token.
    """
    if ids is None:
        groups = np.add.reduceat(weights, np.arange(0, len(weights), _GROUP))
    else:
        groups = np.bincount(ids // _GROUP, weights)
    start = int((groups / noise[: len(groups)]).argmax()) * _GROUP
    if ids is None:
        members = np.arange(start, min(start + _GROUP, len(weights)))
        weights = weights[members]
    else:
        own = slice(*np.searchsorted(ids, [start, start + _GROUP]))
        members, weights = ids[own], weights[own]
    return int(members[(weights / noise[-_GROUP:][members - start]).argmax()])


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
