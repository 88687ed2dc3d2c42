"""Objects: the order of keys, which names are allowed, and how many."""

from collections.abc import Callable
from typing import Any

import jsonschema_rs as rs
from jsonschema_rs import CanonicalSchema
from jsonschema_rs.canonical import AnyOfView, ConstView, EnumView, ObjectView, StringView

from constraints.schema.grammar import refusal
from constraints.schema.holds import IfAny, Pending, Step
from constraints.schema.scalars import lower_string, maskable
from constraints.schema.walk import Location, Schema

Lowered = tuple[Schema | bool, Pending]
Lower = Callable[[CanonicalSchema | None, Location], Lowered]

# "At least one of these keys" is a choice among as many copies of the object.
_MOST_COPIES = 12


class Names:
    """Which keys an object may have. The normal form also states a closed object in this way."""

    def __init__(self, schema: CanonicalSchema) -> None:
        self.schema, view = schema, schema.view()
        self.listed: list[Any] = []
        self.patterns: list[str] = []
        self.is_whole = True
        """Whether the list and the patterns say it all."""
        for branch in view.branches if isinstance(view, AnyOfView) else [schema]:
            match option := branch.view():
                case ConstView(value):
                    self.listed.append(value)
                case EnumView(values):
                    self.listed += values
                case StringView() if pattern := _as_pattern(option):
                    self.patterns.append(pattern)
                case _:
                    self.is_whole = False

    def admits(self, key: str) -> bool:
        if self.is_whole:
            return key in self.listed or any(matches(pattern, key) for pattern in self.patterns)
        schema: Any = self.schema.to_json_schema()
        return rs.is_valid(schema, key, validate_formats=True, offline=True)


def matches(pattern: str, key: str) -> bool:
    return rs.is_valid({"pattern": pattern}, key)


def _as_pattern(name: StringView) -> str | None:
    schema, loose = lower_string(name)
    if not loose and schema.keys() == {"type", "pattern"}:
        return str(schema["pattern"])
    if not loose and schema.keys() <= {"type", "minLength", "maxLength"}:
        return rf"^[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}$"
    return None


def lower_object(view: ObjectView, location: Location, lower: Lower) -> Lowered:
    declared, patterns = view.properties, view.pattern_properties
    names = Names(view.property_names) if view.property_names else None
    other, other_holds = lower(view.additional_properties, location.member(None))
    properties: dict[str, Schema | bool] = {}
    holds: dict[Step | None, Pending] = {}
    for key in location.keys([*declared, *view.required, *(names.listed if names else ())]):
        matching = [node for pattern, node in patterns.items() if matches(pattern, key)]
        if names and not names.admits(key):
            properties[key] = False
        elif nodes := ([declared[key]] if key in declared else []) + matching:
            properties[key], holds[key] = lower(_common(nodes), location.member(key))
        else:
            properties[key], holds[key] = lower(view.additional_properties, location.member(key))

    by_pattern = {p: lower(node, location.member(None)) for p, node in patterns.items()}
    rest, loose = _other_keys(names, {p: schema for p, (schema, _) in by_pattern.items()}, other)
    pattern_holds = [held for _, held in by_pattern.values()]
    holds[None] = IfAny((other_holds, *pattern_holds)) if by_pattern else other_holds
    for pattern, member in rest["patternProperties"].items():
        # llguidance applies the pattern's schema again, and cannot if both are recursive.
        same = (key for key in properties if properties[key] == member and matches(pattern, key))
        properties |= dict.fromkeys(same if "$ref" in str(member) else (), True)
    schema = {"type": "object", "properties": properties, "required": view.required, **rest}
    counted, miscounts = _with_counts(schema, view.min_properties or 0, view.max_properties)
    return counted, loose or miscounts or bool(view.violations) or holds


def _other_keys(
    names: Names | None, patterns: dict[str, Schema | bool], other: Schema | bool
) -> tuple[Schema, bool]:
    """The keywords for keys that are not declared, and whether they allow too much."""
    loose = False
    if names and names.is_whole and (not names.patterns or patterns.keys() <= set(names.patterns)):
        patterns, other = {name: patterns.get(name, other) for name in names.patterns}, False
    elif names:
        loose = True
    if len(patterns) == 1 and ".*" in patterns:  # llguidance cannot join it to a recursive key.
        patterns, other = {}, patterns[".*"]
    keywords: Schema = {"patternProperties": patterns, "additionalProperties": other}
    if not patterns or not refusal({"patternProperties": dict.fromkeys(patterns, True)}):
        return keywords, loose
    # They overlap, or one cannot be masked.
    anything = {"anyOf": [*patterns.values(), other]}
    wider = [maskable(pattern) for pattern in patterns]
    if other is not False or not all(wider):
        return {"patternProperties": {}, "additionalProperties": anything}, True
    either = "|".join(f"({parts[0]})" for parts in wider)
    return {"patternProperties": {either: anything}, "additionalProperties": False}, True


def _with_counts(schema: Schema, least: int, most: int | None) -> tuple[Schema, bool]:
    """llguidance counts only where no declared key is optional, or in a closed object up to one."""
    properties, required = schema["properties"], schema["required"]
    optional = [key for key in properties if key not in required and properties[key] is not False]
    is_open = schema["additionalProperties"] is not False or bool(schema.get("patternProperties"))
    more = least - len(required)
    if most is not None and not is_open and most >= len(required) + len(optional):
        most = None
    counts = {"minProperties": least} | ({} if most is None else {"maxProperties": most})
    if more <= 0 and most is None:
        return schema, False
    if not optional:
        return schema | counts, more > 1  # The same key twice would count as two.
    if not is_open and more <= 1 and most in (None, len(required) + 1):
        return schema | counts, False
    if more > 0 and len(optional) <= _MOST_COPIES:
        copies: list[Schema] = [schema | {"required": [*required, key]} for key in optional]
        if is_open:
            without = properties | dict.fromkeys(optional, False)
            copies.append(schema | {"properties": without, "minProperties": least})
        return {"anyOf": copies}, more > 1 or most is not None
    return schema, True


def _common(nodes: list[CanonicalSchema]) -> CanonicalSchema:
    first, *others = nodes
    return first.intersect(_common(others)) if others else first
