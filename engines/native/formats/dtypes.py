"""Which format each dtype gives to which weights."""

from collections.abc import Callable
from typing import TypeAlias

from engines.native.formats.format import WeightFormat
from engines.native.formats.symmetric import Q4, Q8

Formats: TypeAlias = Callable[[str], WeightFormat]
"""By a matrix's whole name, that of its first part. Layers may differ."""

DTYPES: dict[str, Formats] = {
    "q8": lambda _: Q8(),
    # Four bits in the head would cost the most accuracy of all.
    "q4": lambda name: Q8() if name == "lm_head" else Q4(),
}
