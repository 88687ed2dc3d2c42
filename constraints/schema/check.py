"""Checks values with a real validator, also ones that are not finished."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import jsonschema_rs as rs

from constraints.schema.cost import ErrorCost
from constraints.schema.holds import Step
from constraints.schema.plan import SchemaPlan
from constraints.schema.read import validator_of
from constraints.schema.walk import pointer_to

# No further member can mend these.
_FINAL = {
    *("type", "falseSchema", "uniqueItems", "maxItems", "maxContains", "additionalItems"),
    *("maxProperties", "additionalProperties", "propertyNames"),
}
# Whether these apply can depend on members that are still to come.
_CONDITIONAL = {"then", "else", "unevaluatedProperties", "unevaluatedItems"}


@dataclass(frozen=True)
class Fault:
    keyword: str
    path: Sequence[Step]

    def __str__(self) -> str:
        return f"'{self.keyword}' fails for the value at #{pointer_to(list(self.path))}"


UNEXPLAINED = Fault("$ref", ())
"""The value is not valid. If it is unfinished, it may yet become so."""


class Checker:
    def __init__(self, plan: SchemaPlan) -> None:
        self.holds = plan.holds
        self._original = validator_of(plan.original)
        self._partial = validator_of(plan.checked) if plan.holds else self._original
        self._original_cost, self._partial_cost = ErrorCost(plan.original), ErrorCost(plan.checked)

    def fault(self, text: bytes, last: Sequence[Step] = ()) -> Fault | None:
        """`last` is the path of the value that has just ended. Those around it are still open."""
        value = json.loads(text, parse_float=Decimal)
        if (self._partial if last else self._original).is_valid(value):
            return None
        if not (self._partial_cost if last else self._original_cost).is_bearable(value):
            return UNEXPLAINED
        if not last:
            return _deepest(map(_cause, self._original.iter_errors(value)))
        return _deepest(_lasting(error, last) for error in self._partial.iter_errors(value))


def _cause(error: rs.ValidationError) -> Fault:
    return Fault(error.kind.name, error.instance_path)


def _lasting(error: rs.ValidationError, last: Sequence[Step]) -> Fault | None:
    """The error's cause, if it stands whatever comes next."""
    path = error.instance_path
    if _CONDITIONAL.intersection(error.evaluation_path):
        return None
    is_open = len(path) < len(last) and pointer_to(list(last[: len(path)])) == pointer_to(path)
    if not is_open or error.kind.name in _FINAL:
        return _cause(error)
    kind: Any = error.kind
    if isinstance(kind, rs.ValidationErrorKind.AnyOf | rs.ValidationErrorKind.OneOfNotValid):
        causes = [_deepest(_lasting(inner, last) for inner in branch) for branch in kind.context]
        return _deepest(causes) if all(causes) else None
    return None


def _deepest(faults: Iterable[Fault | None]) -> Fault | None:
    return max(filter(None, faults), key=lambda fault: len(fault.path), default=None)
