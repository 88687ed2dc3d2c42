"""Rotary position tables, for the kinds of scaling that are fixed once a model is loaded."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt

Frequencies = NDArray[np.float64]


class Rope(BaseModel, frozen=True):
    """`rope_parameters`, as in config.json."""

    rope_type: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: PositiveFloat
    original_max_position_embeddings: PositiveInt
    partial_rotary_factor: float = 1
    factor: PositiveFloat
    # llama3
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    # yarn
    attention_factor: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    beta_fast: PositiveFloat = 32
    beta_slow: PositiveFloat = 1
    truncate: bool = True

    def tables(self, head_dim: int, positions: int) -> tuple[NDArray[np.float32], ...]:
        """Cosines and sines, each of shape [positions, head_dim / 2]."""
        unscaled = self.rope_theta ** -(np.arange(0, head_dim, 2) / head_dim)
        slowed = SLOWED_SHARE[self.rope_type](self, unscaled)
        frequencies = unscaled * (1 - slowed + slowed / self.factor)
        # In float32, rounding and all, as in training.
        angles = np.outer(np.arange(positions, dtype=np.float32), frequencies.astype(np.float32))
        gain = np.float32(self._yarn_gain() if self.rope_type == "yarn" else 1)
        return np.cos(angles) * gain, np.sin(angles) * gain

    def _yarn_gain(self) -> float:
        if self.attention_factor is not None:
            return self.attention_factor
        growth = 0.1 * math.log(max(self.factor, 1))
        if self.mscale and self.mscale_all_dim:
            return (1 + self.mscale * growth) / (1 + self.mscale_all_dim * growth)
        return 1 + growth


def _llama3_share(rope: Rope, frequencies: Frequencies) -> Frequencies:
    turns = frequencies * rope.original_max_position_embeddings / math.tau
    return np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [1, 0])


def _yarn_share(rope: Rope, frequencies: Frequencies) -> Frequencies:
    pairs = len(frequencies)
    # The pairs that turn beta_fast and beta_slow times over the original context.
    first, last = (
        pairs * math.log(rope.original_max_position_embeddings / math.tau / turns, rope.rope_theta)
        for turns in (rope.beta_fast, rope.beta_slow)
    )
    if rope.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)


SLOWED_SHARE: dict[str, Callable[[Rope, Frequencies], Frequencies]] = {
    "default": lambda _, frequencies: np.zeros_like(frequencies),
    "linear": lambda _, frequencies: np.ones_like(frequencies),
    "llama3": _llama3_share,
    "yarn": _yarn_share,
}
"""How far each kind moves each frequency: 0 keeps it, and 1 divides it by `factor`."""
