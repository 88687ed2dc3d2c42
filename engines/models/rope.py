"""Rotary positions."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, PositiveInt

Frequencies = NDArray[np.float64]


class Rope(BaseModel, frozen=True):
    """`rope_parameters`, as in config.json."""

    rope_type: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: PositiveFloat
    original_max_position_embeddings: PositiveInt
    partial_rotary_factor: float = Field(1, gt=0, le=1)
    interleaved: bool = False
    """Whether neighbours turn together, and not the two halves."""
    factor: PositiveFloat
    attention_factor: float | None = None
    # llama3
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    # yarn
    mscale: float | None = None
    mscale_all_dim: float | None = None
    beta_fast: PositiveFloat = 32
    beta_slow: PositiveFloat = 1
    truncate: bool = True
    # longrope
    short_factor: tuple[PositiveFloat, ...] = ()
    long_factor: tuple[PositiveFloat, ...] = ()
    divisors: tuple[PositiveFloat, ...] = ()
    """One for each frequency. GGUF files give llama3's and proportional scaling so."""
    axial: Literal["across", "within"] | None = None
    """For patches. Rows turn half of the pairs and columns the others. Pairs lie `across` the two
    halves of a head, or `within` each: then the first half is the columns'."""

    @property
    def longest_short_text(self) -> float:
        return self.original_max_position_embeddings if self.rope_type == "longrope" else math.inf

    def dims(self, head_dim: int) -> int:
        """How many of a head's dimensions turn."""
        is_whole = self.rope_type == "proportional"
        return head_dim if is_whole else int(head_dim * self.partial_rotary_factor)

    def frequencies(self, head_dim: int, is_long: bool = False) -> NDArray[np.float32]:
        """One for each pair of dimensions."""
        dims = self.dims(head_dim)
        if self.axial:
            return np.tile(self.model_copy(update={"axial": None}).frequencies(dims // 2), 2)
        unscaled = self.rope_theta ** -(np.arange(0, dims, 2) / dims) / (self.divisors or 1)
        return SCALINGS[self.rope_type](self, unscaled, is_long).astype(np.float32)

    def tables(
        self, frequencies: NDArray[np.float32], positions: NDArray[np.int64]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Cosines and sines, each of shape [positions, pairs], as both arguments may be."""
        # In float32, rounding and all, as in training.
        angles = positions.astype(np.float32).reshape(len(positions), -1) * frequencies
        gain = np.float32(self._gain())
        return np.cos(angles) * gain, np.sin(angles) * gain

    def _gain(self) -> float:
        if self.rope_type not in ("yarn", "longrope"):
            return 1
        if self.attention_factor is not None:
            return self.attention_factor
        growth = math.log(max(self.factor, 1))
        if self.rope_type == "longrope":
            return math.sqrt(1 + growth / math.log(self.original_max_position_embeddings))
        if self.mscale and self.mscale_all_dim:
            return (1 + 0.1 * self.mscale * growth) / (1 + 0.1 * self.mscale_all_dim * growth)
        return 1 + 0.1 * growth


def axial_rope(theta: float, axial: Literal["across", "within"]) -> Rope:
    unscaled = {"original_max_position_embeddings": 1, "factor": 1}
    return Rope.model_validate(unscaled | {"rope_theta": theta, "axial": axial})


def _slowed(rope: Rope, frequencies: Frequencies, share: Frequencies) -> Frequencies:
    """A share of 0 keeps a frequency, and 1 divides it by `factor`."""
    return frequencies * (1 - share + share / rope.factor)


def _llama3(rope: Rope, frequencies: Frequencies, _is_long: bool) -> Frequencies:
    turns = frequencies * rope.original_max_position_embeddings / math.tau
    share = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [1, 0])
    return _slowed(rope, frequencies, share)


def _yarn(rope: Rope, frequencies: Frequencies, _is_long: bool) -> Frequencies:
    pairs = len(frequencies)
    # The pairs that turn beta_fast and beta_slow times over the original context.
    first, last = (
        pairs * math.log(rope.original_max_position_embeddings / math.tau / turns, rope.rope_theta)
        for turns in (rope.beta_fast, rope.beta_slow)
    )
    if rope.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    share = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
    return _slowed(rope, frequencies, share)


def _longrope(rope: Rope, frequencies: Frequencies, is_long: bool) -> Frequencies:
    return frequencies / np.array(rope.long_factor if is_long else rope.short_factor, np.float64)


def _proportional(rope: Rope, frequencies: Frequencies, _is_long: bool) -> Frequencies:
    """The slowest pairs stand still."""
    turning = np.arange(len(frequencies)) < int(rope.partial_rotary_factor * len(frequencies))
    return frequencies * turning / rope.factor


SCALINGS: dict[str, Callable[[Rope, Frequencies, bool], Frequencies]] = {
    "default": lambda _rope, frequencies, _is_long: frequencies,
    # It begins to scale only past the model's own context, which no sequence reaches.
    "dynamic": lambda _rope, frequencies, _is_long: frequencies,
    "linear": lambda rope, frequencies, _is_long: frequencies / rope.factor,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
    "proportional": _proportional,
}
