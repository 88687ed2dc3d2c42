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
from constraints.schema.prospects import may_yet_match, will_match
from constraints.schema.read import validator_of
from constraints.schema.walk import pointer_to

# No further member can mend these.
_FINAL = {
    *("type", "falseSchema", "uniqueItems", "maxItems", "maxContains", "additionalItems"),
    *("maxProperties", "additionalProperties", "propertyNames"),
}
_BY_WHOLE_ITEMS = {"uniqueItems", "maxContains"}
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
        self._has_patterns = bool(plan.holds) and '"pattern"' in json.dumps(plan.checked)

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

    def lasting_fault(self, text: bytes, path: Sequence[Step]) -> Fault | None:
        """Of the string at `path`, if no way of going on with it can mend that."""
        if not self._has_patterns:
            return None
        value = json.loads(text, parse_float=Decimal)
        if self._partial.is_valid(value) or not self._partial_cost.is_bearable(value):
            return None
        errors = self._partial.iter_errors(value)
        return _deepest(_lasting(error, path, in_string=True) for error in errors)


def _cause(error: rs.ValidationError) -> Fault:
    return Fault(error.kind.name, error.instance_path)


def _lasting(
    error: rs.ValidationError, last: Sequence[Step], *, in_string: bool = False
) -> Fault | None:
    """The error's cause, if it stands whatever comes next."""
    path, name = error.instance_path, error.kind.name
    if _CONDITIONAL.intersection(error.evaluation_path):
        return None
    is_around = pointer_to(list(last[: len(path)])) == pointer_to(path)
    if not (is_around and (in_string or len(path) < len(last))):
        return _cause(error)
    if name in _FINAL and not (in_string and name in _BY_WHOLE_ITEMS):
        return _cause(error)
    kind: Any = error.kind
    if isinstance(kind, rs.ValidationErrorKind.AnyOf | rs.ValidationErrorKind.OneOfNotValid):
        branches = kind.context
        causes = [_deepest(_lasting(e, last, in_string=in_string) for e in b) for b in branches]
        return _deepest(causes) if all(causes) else None
    return _cause(error) if len(path) == len(last) and _is_hopeless(kind, error.instance) else None


def _is_hopeless(kind: Any, start: Any) -> bool:
    match kind.name:
        case "pattern":
            return not may_yet_match(kind.pattern, start)
        case "not" if isinstance(kind.schema, dict) and kind.schema.keys() - {"type"} == {
            "pattern"
        }:
            return will_match(kind.schema["pattern"], start)
    return bool(kind.name == "maxLength")


def _deepest(faults: Iterable[Fault | None]) -> Fault | None:
    return max(filter(None, faults), key=lambda fault: len(fault.path), default=None)
