"""One choice's randomness and history, and which of its samplers the runner applies.

A runner applies the mask, the biases, and any penalties and DRY that come first. It also draws the
token, if the rest are its own in their usual order. Otherwise `finish` does that afterwards.
"""

import math
from array import array
from collections import deque
from collections.abc import Iterable, Sequence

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
        self._first, self._usual, self._later = _divided(own)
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
        usual, is_greedy = self._usual, self._later is None and own.temperature < GREEDY_BELOW
        count, distance = 1 if is_greedy else usual.top_k, 0.0
        count *= count < len(allowed)
        if count <= 0 and usual.min_p and usual.top_p >= 1:  # Else top-p needs the sum of all.
            count, distance = 1, -usual.temperature * math.log(usual.min_p)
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
        own, left = self._sampling, Candidates.of(logits, self._usual)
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


def _divided(own: Sampling) -> tuple[Steps, Sampling, Steps | None]:
    """Those that only change logits; then those in a runner's order; then the rest.

    The last is None where a runner can draw the token.
    """
    first, later = list[SamplerName](), [*(own.samplers or ())]
    for name in ("penalties", "dry"):
        if later[:1] == [name]:
            first.append(later.pop(0))
    is_greedy = own.temperature < GREEDY_BELOW and not own.dynatemp_range
    if is_greedy and _KEEP_THE_BEST.issuperset(later[: later.index("temperature")]):
        return tuple(first), Sampling(), ("temperature",) if own.ranks_candidates else None
    count = 0
    while count < len(later) and _is_usual(later[: count + 1], own):
        count += 1
    usual = Sampling(**{name: getattr(own, name) for name in later[:count]})
    is_done = count == len(later) and not (own.mirostat or own.ranks_candidates)
    return tuple(first), usual, None if is_done else tuple(later[count:])


def _is_usual(names: list[SamplerName], own: Sampling) -> bool:
    if "temperature" in names and (own.dynatemp_range or own.temperature < GREEDY_BELOW):
        return False
    if own.min_keep > 1 and ("top_p" in names or "min_p" in names):
        return False
    return any(names == [name for name in order if name in names] for order in _OF_RUNNERS)


def _counted(tokens: Ids) -> tuple[Ids, Amounts]:
    ids, counts = np.unique(tokens, return_counts=True)
    return ids, counts.astype(np.float32)
