"""Which samplers a reply has, their settings, and their order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

SamplerName = Literal[
    "penalties", "dry", "temperature", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc"
]
ORDER: tuple[SamplerName, ...] = get_args(SamplerName)
"""Where none is stated: the temperature comes before the filters, as in transformers."""
LLAMA_CPP_ORDER: tuple[SamplerName, ...] = (*ORDER[:2], *ORDER[3:], "temperature")
MOST_SAMPLERS = 16
"""In one order, which may repeat them."""
MOST_BREAKERS, BREAKER_CHARACTERS = 64, 256
GREEDY_BELOW = 1e-5
"""Below this, dividing by the temperature overflows, and the result is the argmax anyway."""

_SWITCHES: dict[SamplerName, dict[str, Any]] = {
    "penalties": {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
    "dry": {"dry_multiplier": 0},
    "temperature": {"temperature": 1, "dynatemp_range": 0},
    "top_n_sigma": {"top_n_sigma": 0},
    "top_k": {"top_k": 0},
    "typ_p": {"typical_p": 1},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "xtc": {"xtc_probability": 0},
}
"""Each sampler's fields, with the values that turn it off."""
_OFF_IF_NEGATIVE = ("top_k", "top_n_sigma")


@dataclass(frozen=True)
class Sampling:
    """The defaults leave the model's distribution as it is."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    penalty_window: int | None = None
    """The penalties see only that many of the last tokens."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    """Minus infinity bans a token."""
    seed: int | None = None
    typical_p: float = 1.0
    top_n_sigma: float = 0.0
    min_keep: int = 0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    dynatemp_range: float = 0.0
    dynatemp_exponent: float = 1.0
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: int = 64
    """-1 is the whole text."""
    dry_sequence_breakers: tuple[str, ...] = ("\n", ":", '"', "*")
    mirostat: int = 0
    """Its version. It takes the place of all samplers but a fixed temperature."""
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    samplers: tuple[SamplerName, ...] | None = None
    """In order. One that is not listed is off."""
    reasoning_budget: int = -1
    """The most tokens of thoughts in a chat whose request sets no bound. -1 is none."""
    ranks_candidates: bool = False
    """Whether logprobs are of what the samplers leave, in place of the model's own."""

    @cached_property
    def bias_arrays(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The ids in order, and their biases, made once for all of a request's choices."""
        ids = sorted(self.logit_bias)
        return np.array(ids, np.int32), np.array([self.logit_bias[i] for i in ids], np.float32)

    @cached_property
    def overruled(self) -> dict[str, Any]:
        """The fields that are on, and that others turn off; with the values that they then have."""
        listed = ("temperature",) if self.mirostat else self._order
        off = {n: v for own in ORDER if own not in listed for n, v in _SWITCHES[own].items()}
        if self.mirostat:
            off |= {"dynatemp_range": 0, "min_keep": 0}
        if not self.dry_penalty_last_n:
            off |= _SWITCHES["dry"]
        if self.xtc_threshold > 0.5:  # No two tokens can be that likely.
            off |= _SWITCHES["xtc"]
        return {name: value for name, value in off.items() if self._is_on(name, value)}

    @cached_property
    def in_effect(self) -> "Sampling":
        """With only the samplers that are on, and those all listed."""
        own = replace(self, **self.overruled)
        order = ("temperature",) if self.mirostat else self._order
        listed = (name for name in order if any(own._is_on(*s) for s in _SWITCHES[name].items()))
        return replace(own, samplers=tuple(listed))

    @property
    def _order(self) -> tuple[SamplerName, ...]:
        return ORDER if self.samplers is None else self.samplers

    def _is_on(self, name: str, off: float) -> bool:
        value: float = getattr(self, name)
        return value > 0 if name in _OFF_IF_NEGATIVE else value != off
