"""Checks values with a real validator, also ones that are not finished."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs as rs
import regex

from constraints.schema.grammar import PATTERN_PIECE, in_rust
from constraints.schema.holds import Step
from constraints.schema.plan import SchemaPlan
from constraints.schema.read import validator_of
from constraints.schema.walk import (
    DEPENDENT,
    IN_PLACE,
    Document,
    Schema,
    pointer_to,
    subschemas,
    under,
)

# No further member can mend these.
_FINAL = {
    *("type", "falseSchema", "uniqueItems", "maxItems", "maxContains", "additionalItems"),
    *("maxProperties", "additionalProperties", "propertyNames"),
}
_BY_WHOLE_ITEMS = {"uniqueItems", "maxContains"}
# Whether these apply can depend on members that are still to come.
_CONDITIONAL = {"then", "else", "unevaluatedProperties", "unevaluatedItems"}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_OTHER_KEYS = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_REPEATED_VISITS = 300
_SECONDS = 0.02
_BOUNDARY = r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))"
# As attempts to read on, which a partial match takes for an open question at the text's end.
_LOOKING_AHEAD = {"$": r"(?![\s\S])", r"\b": _BOUNDARY, r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))"}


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


class ErrorCost:
    """Whether the validator can afford to say why a value fails.

    It explains each alternative anew, so k of them that share a recursive member cost k ** depth.
    """

    def __init__(self, schema: Schema) -> None:
        self._root = schema
        self._targets: dict[str, list[Schema]] = {}
        self._refers: dict[int, bool] = {}

    def is_bearable(self, value: Any) -> bool:
        known: dict[tuple[int, int], int] = {}

        def visits(node: Schema, part: Any) -> int:
            if not self._has_reference(node):
                return 0
            if (key := (id(node), id(part))) not in known:
                known[key] = 0
                known[key] = 1 + sum(visits(*pair) for pair in self._below(node, part))
            return known[key]

        try:
            return visits(self._root, value) <= _REPEATED_VISITS + 3 * len(known)
        except RecursionError:
            return False

    @cached_property
    def _documents(self) -> list[Document]:
        nodes = (node for _, node in subschemas(self._root, anywhere=True))
        return [Document(n) for n in nodes if n is self._root or n.keys() & {"$id", "id"}]

    def _targets_of(self, reference: str) -> list[Schema]:
        """Whatever it may mean: a part with an id of its own is the base of those inside it."""
        if reference not in self._targets:
            bases = self._documents if reference.startswith("#") else self._documents[:1]
            self._targets[reference] = [node for base in bases for node in base.find(reference)]
        return self._targets[reference]

    def _has_reference(self, node: Schema) -> bool:
        if id(node) not in self._refers:
            text = str(node)
            self._refers[id(node)] = any(keyword in text for keyword in _REFERENCES)
        return self._refers[id(node)]

    def _below(self, node: Schema, part: Any) -> Iterator[tuple[Schema, Any]]:
        for keyword, stated in node.items():
            if keyword in _REFERENCES:
                yield from ((target, part) for target in self._targets_of(str(stated)))
            elif keyword in IN_PLACE or keyword in DEPENDENT:
                yield from ((member, part) for _, member in under(node, keyword))
            elif keyword in _ITEMS and isinstance(part, list):
                if isinstance(stated, list):
                    yield from (
                        p for p in zip(stated, part, strict=False) if isinstance(p[0], dict)
                    )
                elif isinstance(stated, dict):
                    yield from ((stated, item) for item in part)
            elif keyword == "properties" and isinstance(part, dict):
                yield from (
                    (stated[k], v) for k, v in part.items() if isinstance(stated.get(k), dict)
                )
            elif keyword in _OTHER_KEYS and isinstance(part, dict):
                free = [v for k, v in part.items() if k not in node.get("properties", ())]
                yield from ((member, v) for _, member in under(node, keyword) for v in free)


def may_yet_match(pattern: str, start: str) -> bool:
    """Of a string that is still being written. In doubt, it may."""
    with suppress(regex.error, TimeoutError):
        return bool(_compiled(pattern).search(start, partial=True, timeout=_SECONDS))
    return True


def will_match(pattern: str, start: str) -> bool:
    """Whatever follows. In doubt, it will not."""
    pieces = PATTERN_PIECE.findall(pattern)
    if any(piece in _LOOKING_AHEAD or piece.startswith("(?") for piece in pieces):
        return False
    with suppress(regex.error, TimeoutError):
        return bool(_compiled(pattern).search(start, timeout=_SECONDS))
    return False


@lru_cache(256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    pieces = PATTERN_PIECE.findall(in_rust(pattern))
    text = "".join(_LOOKING_AHEAD.get(piece, piece) for piece in pieces)
    # Only V1 takes a class inside a class. With ASCII, \p would lose its other letters.
    return regex.compile(text, regex.V1 | (0 if regex.search(r"\\[pP]", text) else regex.ASCII))
