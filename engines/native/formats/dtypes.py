"""Which format each dtype gives to which weights."""

from dataclasses import dataclass

from engines.native.formats.format import WeightFormat
from engines.native.formats.symmetric import Q4, Q8


@dataclass(frozen=True)
class Formats:
    blocks: WeightFormat
    head: WeightFormat


# Four bits in the head would cost the most accuracy of all.
DTYPES = {"q8": Formats(Q8(), Q8()), "q4": Formats(Q4(), Q8())}
