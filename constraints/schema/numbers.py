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
        "exclusiveMinimum" if real and real.exclusive_minimum else "minimum": _inward(
            view.minimum, 1
        ),
        "exclusiveMaximum" if real and real.exclusive_maximum else "maximum": _inward(
            view.maximum, -1
        ),
        "allOf": [{"multipleOf": divisor} for divisor in view.multiple_of] or None,
    }
    is_loose = bool(view.not_multiple_of or (real and real.excludes_integers))
    return {key: value for key, value in stated.items() if value is not None}, is_loose


def writable(values: list[Any]) -> list[Any]:
    """An enum, without the integers that would come out rounded."""
    kept = [v for v in values if not isinstance(v, int) or (abs(v) <= _LARGEST and float(v) == v)]
    if not kept:
        raise ConstraintError(f"{values[0]} in 'const' or 'enum' is too large to write exactly")
    return kept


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
