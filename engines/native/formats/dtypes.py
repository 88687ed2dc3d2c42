"""Which scheme each dtype gives to which weights, and which format stores a scheme."""

from collections.abc import Callable
from typing import TypeAlias

from engines.native.formats.flat import Flat, ZeroPoints
from engines.native.formats.format import WeightFormat
from engines.native.formats.nested import SubScales, SubScalesAndOffsets
from engines.weights.blocks import Q4_0, Q8, Scheme

Formats: TypeAlias = Callable[[str], Scheme]
"""By a matrix's whole name. Layers may differ."""

DTYPES: dict[str, Formats] = {
    "q8": lambda _: Q8,
    # Four bits in the head would cost the most accuracy of all.
    "q4": lambda name: Q8 if name == "lm_head" else Q4_0,
}


def format_for(scheme: Scheme) -> WeightFormat:
    if scheme.sub_span:
        return SubScalesAndOffsets(scheme) if scheme.offsets else SubScales(scheme)
    return ZeroPoints(scheme) if scheme.offsets == "zero points" else Flat(scheme)
