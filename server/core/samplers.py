"""The sampling fields beyond temperature, top-k and top-p, as llama-server spells them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from engines.sampling_params import (
    BREAKER_CHARACTERS,
    MOST_BREAKERS,
    MOST_SAMPLERS,
    ORDER,
    SamplerName,
)
from server.core.validation import Integer, Json, Many, read_embedded, unsupported
from server.core.values import Amount, Filters, Share, Stops

_LLAMA_CPP_PENALTY_WINDOW = 64
_LETTERS = dict(zip("edtskypmxai", (*ORDER, "adaptive_p", "infill"), strict=True))
_SPELLINGS: dict[str, SamplerName] = {
    **{name.replace("_", ""): name for name in ORDER},
    **dict.fromkeys(("typ", "typical", "typicalp"), "typ_p"),
    "temp": "temperature",
    "nucleus": "top_p",
}
_ALWAYS_OFF = ("adaptivep", "tfsz")  # A value that would turn one on is refused.

Penalty = Annotated[float, Field(ge=-2, le=2)]
Repetition = Annotated[float, Field(ge=0.01, le=100)]
Strength = Annotated[float, Field(ge=0, le=100)]
Window = Annotated[Integer, Field(ge=-1, lt=2**31)]
Breaker = Annotated[str, Field(max_length=BREAKER_CHARACTERS)]


def _from_letters(given: Any) -> Any:
    return [_LETTERS.get(letter, letter) for letter in given] if isinstance(given, str) else given


def _from_json(given: Any) -> Any:
    """text-generation-webui's clients send the list inside a string."""
    if isinstance(given, str):
        with suppress(ValueError):
            return read_embedded(given)
    return given


def _distinct(breakers: list[str]) -> list[str]:
    if len(distinct := [*dict.fromkeys(breakers)]) > MOST_BREAKERS:
        raise ValueError(f"it must have at most {MOST_BREAKERS} different strings")
    return distinct


def _turned_off(target: float) -> float:
    if target >= 0:
        raise unsupported("'adaptive_target'", "Remove it, or make it negative.")
    return target


Order = Annotated[
    Many[str], Field(max_length=MOST_SAMPLERS), BeforeValidator(_from_letters, str | list[str])
]
Breakers = Annotated[
    Many[Breaker], BeforeValidator(_from_json, str | list[Breaker]), AfterValidator(_distinct)
]


class Samplers(Filters):
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repeat_penalty: Repetition | None = None
    repeat_last_n: Annotated[Integer, Field(ge=-1)] = -1
    typical_p: Share | None = None
    top_n_sigma: Annotated[float, Field(le=100)] | None = None
    min_keep: Amount | None = None
    xtc_probability: Share | None = None
    xtc_threshold: Share | None = None
    dynatemp_range: Strength | None = None
    dynatemp_exponent: Strength | None = None
    dry_multiplier: Strength | None = None
    dry_base: Strength | None = None
    dry_allowed_length: Annotated[Integer, Field(ge=0, lt=2**31)] | None = None
    dry_penalty_last_n: Window | None = None
    dry_sequence_breakers: Breakers | None = None
    mirostat: Annotated[Integer, Field(ge=0, le=2)] | None = None
    mirostat_tau: Strength | None = None
    mirostat_eta: Strength | None = None
    adaptive_target: Annotated[
        float, Field(json_schema_extra={"exclusiveMaximum": 0}), AfterValidator(_turned_off)
    ] = -1
    samplers: Order | None = None
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stops = []

    def sampling(self) -> Json:
        stated = super().sampling()
        if self.repeat_penalty is not None:
            stated.setdefault("repetition_penalty", self.repeat_penalty)
        if self.repeat_last_n >= 0:
            stated["penalty_window"] = self.repeat_last_n
        if self.seed == -1:  # Random, on every other server.
            stated["seed"] = None
        if self._has_no_base:
            del stated["dry_base"]
        if self.dry_sequence_breakers is not None:
            stated["dry_sequence_breakers"] = tuple(self.dry_sequence_breakers)
        if stated.pop("samplers", None):  # An empty list states no order.
            stated["samplers"] = tuple(_SPELLINGS[n] for n in self._names if n in _SPELLINGS)
        return stated

    def sampling_as_in_llama_cpp(self) -> Json:
        """Its users choose their penalties for its window."""
        stated = self.sampling()
        has_penalty = any(name.endswith("_penalty") for name in stated)
        if has_penalty and "repeat_last_n" not in self.model_fields_set:
            stated["penalty_window"] = _LLAMA_CPP_PENALTY_WINDOW
        return stated

    def sampling_fields(self, prefix: str = "") -> dict[str, str]:
        """Where each of `sampling` stands in the request."""
        fields = {name: prefix + name for name in self.sampling()}
        if self.repeat_penalty is not None:
            fields["repetition_penalty"] = f"{prefix}repeat_penalty"
        return fields

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if any(name not in _SPELLINGS and name not in _ALWAYS_OFF for name in self._names):
            yield f"{prefix}samplers"
        if self._has_no_base:
            yield f"{prefix}dry_base"

    @property
    def _names(self) -> list[str]:
        names = [re.sub("[-_]", "", name.lower()) for name in self.samplers or ()]
        # SillyTavern lists it under its old name too, which llama-server skips.
        return [name for name in names if name != "typicalp" or "typp" not in names]

    @property
    def _has_no_base(self) -> bool:
        """llama-server then takes its default, and clients send 0 for that."""
        return self.dry_base is not None and self.dry_base < 1
