"""Numbers. llguidance keeps bounds and constants as 64-bit floats."""

import math
from decimal import Decimal
from typing import Any

from jsonschema_rs.canonical import IntegerView, NumberView

from constraints.errors import ConstraintError
from constraints.schema.walk import Schema

Bound = int | float | Decimal | None

_LARGEST = 2**63 - 1024
# No number that the mask lets a model write is as large.
_OUT_OF_REACH = 1e124


def lower_number(view: IntegerView | NumberView) -> tuple[Schema, bool]:
    """The schema for the mask, and whether it leaves something to the validator."""
    real = view if isinstance(view, NumberView) else None
    stated = {
        "type": "number" if real else "integer",
        **_limit("minimum", view.minimum, 1, bool(real and real.exclusive_minimum)),
        **_limit("maximum", view.maximum, -1, bool(real and real.exclusive_maximum)),
        "allOf": [{"multipleOf": divisor} for divisor in view.multiple_of] or None,
    }
    is_loose = bool(
        view.not_multiple_of or (real and (real.excludes_integers or _admits_its_bound(real)))
    )
    return {key: value for key, value in stated.items() if value is not None}, is_loose


def writable(values: list[Any]) -> list[Any]:
    """An enum, without the integers that would come out rounded."""
    kept = list(filter(_is_exact, values))
    if not kept:
        raise ConstraintError(f"{values[0]} in 'const' or 'enum' is too large to write exactly")
    return kept


def _is_exact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or (abs(value) <= _LARGEST and float(value) == value)


def _limit(keyword: str, bound: Bound, inward: int, exclusive: bool) -> Schema:
    if bound is not None and inward * bound > _LARGEST:
        raise ConstraintError(f"'{keyword}' of {bound} is beyond the 64-bit numbers that we write")
    return {f"exclusive{keyword.title()}" if exclusive else keyword: _inward(bound, inward)}


def _admits_its_bound(view: NumberView) -> bool:
    """llguidance lets 0 pass for a number above 0 and up to 0.5, and likewise at any integer."""
    low, high = view.minimum, view.maximum
    if low is None or high is None or int(low) != int(high):
        return False
    return (view.exclusive_minimum and low == int(low)) or (
        view.exclusive_maximum and high == int(high)
    )


def _inward(bound: Bound, inward: int) -> Bound:
    if bound is None or -inward * bound >= _OUT_OF_REACH:
        return None
    if -inward * bound > _LARGEST:
        return -inward * _LARGEST
    if (
        isinstance(bound, int)
        and abs(bound) <= _LARGEST
        and inward * (int(float(bound)) - bound) < 0
    ):
        return int(math.nextafter(float(bound), inward * math.inf))
    return bound
