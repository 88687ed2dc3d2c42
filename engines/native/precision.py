"""How finely a stage rounds what it multiplies."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias


class Precision(NamedTuple):
    terms: int
    """A second holds what the first one's rounding lost, of the inputs and of any weights that are
    stored with one. It is multiplied like the first."""
    cache: Literal["q8", "fp16"]


FAST, CAREFUL = Precision(1, "q8"), Precision(2, "fp16")

Precisions: TypeAlias = Callable[[int], Precision]
"""By a stage's number."""


def everywhere(precision: Precision) -> Precisions:
    return lambda _: precision
