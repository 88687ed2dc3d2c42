"""One choice's randomness and history, and which of its samplers the runner applies.

A runner applies the mask, the biases, and any penalties and DRY that come first. It also draws the
token, if the rest are its own in their usual order. Otherwise `finish` does that afterwards.
"""

import math
from array import array
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import dropwhile

import numpy as np
from numpy.typing import NDArray

from constraints.types import Mask
from engines.generation.candidates import Candidates
from engines.generation.dry import Dry
from engines.generation.sampling import GROUP, Draw, Noise, Sampled, noise_size, race
from engines.sampling_params import GREEDY_BELOW, SamplerName, Sampling
from engines.types import Ids, Shortlist

Steps = tuple[SamplerName, ...]
Amounts = NDArray[np.float32]

_NO_IDS = np.zeros(0, np.int32)
_KEEP_THE_BEST = {"top_n_sigma", "top_k", "top_p", "min_p"}
# Top-k keeps the same tokens on either side of the temperature.
_OF_RUNNERS = ("temperature", "top_k", "top_p", "min_p"), ("top_k", "temperature", "top_p", "min_p")


class Sampler:
    def __init__(
        self,
        sampling: Sampling,
        prompt: Iterable[int],
        vocab_size: int,
        choice: int = 0,
        token_bytes: Sequence[bytes] = (),
    ) -> None:
        """Only DRY needs `token_bytes`."""
        own = self._sampling = sampling.in_effect
        self._first, self._later = _divided(own)
        self._vocab_size = vocab_size
        # XTC's coin is one more random number, between the groups' and the members'.
        self._noise_size = noise_size(vocab_size) + ("xtc" in (self._later or ()))
        self._rng = np.random.default_rng(None if own.seed is None else [own.seed % 2**64, choice])
        self._coming_noise = deque[Noise]()
        self._tokens = array("i", prompt)
        self._prompt_length = len(self._tokens)
        self._shortlist: Shortlist | None = None
        self._dry = Dry(own, token_bytes) if own.dry_multiplier else None
        self._mus = array("d", [2 * own.mirostat_tau])
        """Mirostat's limit on surprise: at first, and after each written token."""

    def shortlist(self, allowed: Mask) -> Shortlist | None:
        """For draws that allow at least these. None if any token's logit could matter."""
        own, (biased, biases) = self._sampling, self._sampling.bias_arrays
        penalties = own.presence_penalty, own.frequency_penalty, own.repetition_penalty - 1
        count, distance = self._first_top_k, 0.0
        if self._later is None:
            count = 1 if own.temperature < GREEDY_BELOW else own.top_k
        count *= count < len(allowed)
        # With top-p, the sum of all is needed.
        if self._later is None and count <= 0 and own.min_p and own.top_p >= 1:
            count, distance = 1, -own.temperature * math.log(own.min_p)
        if count <= 0 or min(penalties) < 0 or (biases > 0).any():
            return None
        is_shrinking = any(penalties) or bool(self._dry)
        self._shortlist = Shortlist(count, distance, allowed.copy(), is_shrinking)
        self._shortlist.counted[biased[biased < len(allowed)]] = False
        if own.repetition_penalty != 1:
            self._shortlist.counted[self._recent(0, ())] = False
        if self._dry:
            self._shortlist.counted[self._tokens[-(self._dry.window or 0) :]] = False
        return self._shortlist

    def draw(self, draft: Sequence[int], allowed: Mask) -> Draw:
        """For the token that would follow the draft."""
        sampling, repeated = self._sampling, _NO_IDS
        biased, biases = sampling.bias_arrays
        for name in self._first:
            if name == "penalties":
                repeated = self._repeated(draft)
            if lowered := self._lowered(name, draft):
                order = np.argsort(biased := np.concatenate([lowered[0], biased]), kind="stable")
                biased, biases = biased[order], np.concatenate([-lowered[1], biases])[order]
        is_random = self._later is None and sampling.temperature >= GREEDY_BELOW
        noise = self._noise(len(draft)) if is_random else None
        return Draw(sampling, noise, allowed, repeated, biased, biases)

    def finish(self, sample: Sampled, draft: Sequence[int] = ()) -> None:
        """Makes the runner's answer to a `draw` final. Mirostat does not follow the draft."""
        if self._later is None or not sample.is_finite or sample.is_dead_end:
            return
        left, noise = self.candidates(sample.drawn_from, draft), self._noise(len(draft))
        chances = np.exp(logprobs := left.logprobs)
        sample.token = race(left.ids, chances.astype(np.float32), noise)
        sample.probability = float(chances[np.searchsorted(left.ids, sample.token)])
        if self._sampling.ranks_candidates:
            sample.rank_only(left.ids, logprobs.astype(np.float32))

    def candidates(self, logits: NDArray[np.float32], draft: Sequence[int] = ()) -> Candidates:
        """What the later samplers leave of a runner's `drawn_from`."""
        own, left = self._sampling, Candidates.of(logits, self._first_top_k)
        for name in self._later or ():
            left = self._after(name, left, draft)
        if own.mirostat == 1:
            return left.mirostat_1(self._mus[-1], self._vocab_size)
        return left.mirostat_2(self._mus[-1]) if own.mirostat else left

    def note(self, token: int, probability: float = 1) -> None:
        """Call it with each token that was drawn, and its sample's probability."""
        self._tokens.append(token)
        if self._shortlist and self._shortlist.is_shrinking:
            self._shortlist.counted[token] = False
        if self._coming_noise:
            self._coming_noise.popleft()
        if self._dry:
            self._dry.note(self._text(()))
        if (own := self._sampling).mirostat:
            surprise = -math.log2(probability or 1)  # A greedy runner works none out.
            self._mus.append(self._mus[-1] - own.mirostat_eta * (surprise - own.mirostat_tau))

    def forget(self, count: int) -> None:
        """For tokens that were taken back. Their noise is not used again."""
        del self._tokens[-count:]
        if self._dry:
            self._dry.forget()
        if self._sampling.mirostat:
            del self._mus[-count:]

    @property
    def _first_top_k(self) -> int:
        """Where no later sampler sees more than the best so many. Else 0."""
        own = self._sampling
        later = dropwhile(
            lambda n: n == "temperature" and not own.dynatemp_range, self._later or ()
        )
        return own.top_k if next(later, None) == "top_k" else 0

    def _after(self, name: SamplerName, left: Candidates, draft: Sequence[int]) -> Candidates:
        own = self._sampling
        match name:
            case "penalties" | "dry":
                if name == "penalties":
                    left = left.repeated(self._repeated(draft), own.repetition_penalty)
                return left.lowered(*lowered) if (lowered := self._lowered(name, draft)) else left
            case "temperature":
                return left.temperature(own.temperature, own.dynatemp_range, own.dynatemp_exponent)
            case "top_n_sigma":
                return left.top_n_sigma(own.top_n_sigma)
            case "top_k":
                return left.top_k(own.top_k)
            case "typ_p":
                return left.typical(own.typical_p, own.min_keep)
            case "top_p":
                return left.top_p(own.top_p, own.min_keep)
            case "min_p":
                return left.min_p(own.min_p, own.min_keep)
            case "xtc":
                is_due = math.exp(-self._noise(len(draft))[-GROUP - 1]) <= own.xtc_probability
                return left.xtc(own.xtc_threshold, own.min_keep) if is_due else left

    def _repeated(self, draft: Sequence[int]) -> Ids:
        if self._sampling.repetition_penalty == 1:
            return _NO_IDS
        return _counted(self._recent(0, draft))[0]

    def _lowered(self, name: SamplerName, draft: Sequence[int]) -> tuple[Ids, Amounts] | None:
        """What the penalties or DRY subtract."""
        own = self._sampling
        if name == "dry":
            return self._dry.penalties(self._text(draft), len(draft)) if self._dry else None
        if not (own.presence_penalty or own.frequency_penalty):
            return None
        written, counts = _counted(self._recent(self._prompt_length, draft))
        return written, (own.presence_penalty + own.frequency_penalty * counts).astype(np.float32)

    def _recent(self, start: int, draft: Sequence[int]) -> Ids:
        if (window := self._sampling.penalty_window) is not None:
            start = max(start, len(self._tokens) + len(draft) - window)
        return self._text(draft)[start:]

    def _text(self, draft: Sequence[int]) -> Ids:
        return np.frombuffer(self._tokens + array("i", draft), np.int32)

    def _noise(self, ahead: int) -> Noise:
        while len(self._coming_noise) <= ahead:
            noise = self._rng.standard_exponential(self._noise_size)
            self._coming_noise.append(noise.astype(np.float32))
        return self._coming_noise[ahead]


def _divided(own: Sampling) -> tuple[Steps, Steps | None]:
    """The samplers that only change a runner's logits, and the rest unless it has them too."""
    first, later = list[SamplerName](), [*(own.samplers or ())]
    for name in ("penalties", "dry"):
        if later[:1] == [name]:
            first.append(later.pop(0))
    if own.dynatemp_range:
        is_usual = False
    elif own.temperature < GREEDY_BELOW:
        is_usual = _KEEP_THE_BEST.issuperset(later[: later.index("temperature")])
    else:
        is_in_order = any(later == [n for n in order if n in later] for order in _OF_RUNNERS)
        is_usual = is_in_order and own.min_keep <= 1 and not own.mirostat
    return tuple(first), None if is_usual and not own.ranks_candidates else tuple(later)


def _counted(tokens: Ids) -> tuple[Ids, Amounts]:
    ids, counts = np.unique(tokens, return_counts=True)
    return ids, counts.astype(np.float32)
