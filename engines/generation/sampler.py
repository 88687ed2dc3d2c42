"""One choice's randomness, and the history that its penalties need."""

import math
from array import array
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from constraints.types import Mask
from engines.generation.sampling import Draw, Noise, noise_size
from engines.sampling_params import Sampling
from engines.types import Ids, Shortlist

# Below this, dividing by the temperature overflows, and the result is the argmax anyway.
_GREEDY_BELOW = 1e-5
_NO_IDS = np.zeros(0, np.int32)


class Sampler:
    def __init__(
        self, sampling: Sampling, prompt: Iterable[int], vocab_size: int, choice: int = 0
    ) -> None:
        self._sampling, self._noise_size = sampling, noise_size(vocab_size)
        seed = None if sampling.seed is None else [sampling.seed % 2**64, choice]
        self._rng = np.random.default_rng(seed)
        self._coming_noise = deque[Noise]()
        self._tokens = array("i", prompt)
        self._prompt_length = len(self._tokens)
        self._shortlist: Shortlist | None = None

    def shortlist(self, allowed: Mask) -> Shortlist | None:
        """For draws that allow at least these. None if any token's logit could matter."""
        own, (biased, biases) = self._sampling, self._sampling.bias_arrays
        penalties = own.presence_penalty, own.frequency_penalty, own.repetition_penalty - 1
        count, distance = 1 if own.temperature < _GREEDY_BELOW else own.top_k, 0.0
        count *= count < len(allowed)
        if count <= 0 and own.min_p and own.top_p >= 1:  # Else top-p needs the sum of all.
            count, distance = 1, -own.temperature * math.log(own.min_p)
        if count <= 0 or min(penalties) < 0 or (biases > 0).any():
            return None
        self._shortlist = Shortlist(count, distance, allowed.copy(), any(penalties))
        self._shortlist.counted[biased[biased < len(allowed)]] = False
        if own.repetition_penalty != 1:
            self._shortlist.counted[self._recent(0, ())] = False
        return self._shortlist

    def draw(self, draft: Sequence[int], allowed: Mask) -> Draw:
        """For the token that would follow the draft."""
        sampling, repeated = self._sampling, _NO_IDS
        biased, biases = sampling.bias_arrays
        if sampling.repetition_penalty != 1:
            repeated, _ = _counted(self._recent(0, draft))
        if sampling.presence_penalty or sampling.frequency_penalty:
            written, counts = _counted(self._recent(self._prompt_length, draft))
            penalties = sampling.presence_penalty + sampling.frequency_penalty * counts
            order = np.argsort(biased := np.concatenate([written, biased]), kind="stable")
            biased, biases = biased[order], np.concatenate([-penalties, biases])[order]
        noise = None if sampling.temperature < _GREEDY_BELOW else self._noise(len(draft))
        return Draw(sampling, noise, allowed, repeated, biased, biases)

    def note(self, token: int) -> None:
        """Call it with each token that was drawn."""
        self._tokens.append(token)
        if self._shortlist and self._shortlist.is_shrinking:
            self._shortlist.counted[token] = False
        if self._coming_noise:
            self._coming_noise.popleft()

    def forget(self, count: int) -> None:
        """For tokens that were taken back. Their noise is not used again."""
        del self._tokens[-count:]

    def _recent(self, start: int, draft: Sequence[int]) -> Ids:
        if (window := self._sampling.penalty_window) is not None:
            start = max(start, len(self._tokens) + len(draft) - window)
        return np.array((self._tokens + array("i", draft))[start:], np.int32)

    def _noise(self, ahead: int) -> Noise:
        while len(self._coming_noise) <= ahead:
            noise = self._rng.standard_exponential(self._noise_size)
            self._coming_noise.append(noise.astype(np.float32))
        return self._coming_noise[ahead]


def _counted(tokens: Ids) -> tuple[Ids, NDArray[np.float32]]:
    ids, counts = np.unique(tokens, return_counts=True)
    return ids, counts.astype(np.float32)
