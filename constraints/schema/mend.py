"""The most sensible reading of a broken schema. What has none is left out, and so unconstrained."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema_rs as rs

from constraints.schema.patterns import portable
from constraints.schema.read import DRAFTS
from constraints.schema.walk import (
    APPLICATORS,
    MAPS,
    TYPES,
    Document,
    Schema,
    pointer_to,
    subschemas,
)

_TYPES = {
    **{name: name for name in (*TYPES, "integer")},
    **{"none": "null", "bool": "boolean", "int": "integer", "long": "integer", "str": "string"},
    **{"float": "number", "double": "number", "list": "array", "tuple": "array", "dict": "object"},
}
_MAY_BE_NULL = ("const", "default")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_DEFINITIONS = ("$defs", "definitions")
_DRAFT = DRAFTS["2020-12"]


def mended(schema: Schema) -> tuple[Schema, list[str]]:
    """A copy in the newest draft, and the pointers of what reads otherwise than it was written."""
    root: Schema = json.loads(json.dumps(schema))
    changed: list[str] = []
    for pointer, node in subschemas(root, ""):  # It goes into each node after that is mended.
        before = json.loads(json.dumps(node))
        _mend(node)
        changed += (
            pointer + pointer_to([key]) for key in before if before[key] != node.get(key, ...)
        )
    changed += _mend_references(root)
    return root, [pointer for pointer in changed if not pointer.endswith(("/$schema", "/$id"))]


def outline(schema: Schema) -> Schema:
    """No more than the names and plain types of an object's members."""
    properties, required = schema.get("properties"), schema.get("required")
    members = properties if isinstance(properties, dict) else {}
    return {
        "type": "object",
        "additionalProperties": True,
        "properties": {
            key: {"type": kinds} if isinstance(member, dict) and (kinds := _types(member)) else {}
            for key, member in members.items()
        },
        "required": [key for key in members if isinstance(required, list) and key in required],
    }


def _mend(node: Schema) -> None:
    for key in [k for k, value in node.items() if value is None and k not in _MAY_BE_NULL]:
        del node[key]
    for key in ("$schema", "$id"):
        node.pop(key, None)
    if "type" in node and not _is_valid("type", node["type"]):
        node["type"] = _types(node)
    if node.get("properties") and not isinstance(node["properties"], dict):
        node["additionalProperties"] = True  # It has members, though we cannot tell which.
    _from_older_drafts(node)
    _from_openapi(node)
    for key in APPLICATORS.intersection(node):
        node[key] = _members(key, node[key])
    _mend_required(node)
    for key, value in list(node.items()):
        readings = (reading for reading in _readings(value) if _is_valid(key, reading))
        if (reading := next(readings, ...)) is ...:
            del node[key]
        else:
            node[key] = reading


def _types(node: Schema) -> list[str]:
    """Empty if any is unknown."""
    stated = node.get("type")
    names = [_TYPES.get(str(n).lower()) for n in (stated if isinstance(stated, list) else [stated])]
    return [*dict.fromkeys(map(str, names))] if all(names) and stated else []


def _from_older_drafts(node: Schema) -> None:
    for exclusive, bound in _BOUNDS.items():
        if node.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)


def is_nullable(node: Schema) -> bool:
    return node.get("nullable") is True


def _from_openapi(node: Schema) -> None:
    if is_nullable(node):
        del node["nullable"]
        if kinds := _types(node):
            node["type"] = [*dict.fromkeys([*kinds, "null"])]
        if isinstance(node.get("enum"), list) and None not in node["enum"]:
            node["enum"] = [*node["enum"], None]


def _members(key: str, value: Any) -> Any:
    def as_schema(member: Any) -> Any:
        if isinstance(member, dict | bool):
            return member
        return {"type": member} if isinstance(member, str) else {}

    if key in MAPS and isinstance(value, dict) and key != "dependencies":
        is_usable = _is_pattern if key == "patternProperties" else lambda _: True
        return {name: as_schema(member) for name, member in value.items() if is_usable(name)}
    if isinstance(value, list):
        return list(map(as_schema, value))
    return as_schema(value) if key == "items" else value


def _mend_required(node: Schema) -> None:
    stated = node.get("required", [])
    names = [stated] if isinstance(stated, str) else stated if isinstance(stated, list) else []
    members = node["properties"].items() if isinstance(node.get("properties"), dict) else ()
    marked = [key for key, m in members if isinstance(m, dict) and m.get("required") is True]
    if names or marked:
        node["required"] = [*dict.fromkeys(n for n in [*names, *marked] if isinstance(n, str))]


def _readings(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, str):  # A number or a flag in quotes.
        with suppress(ValueError):
            yield json.loads(value)


def _is_valid(key: str, value: Any) -> bool:
    """Schemas inside it are mended in their own turn."""
    if key in MAPS:
        return isinstance(value, dict)
    if key in APPLICATORS and isinstance(value, dict | list):
        value = {} if isinstance(value, dict) else [{}] * len(value)
    if key == "pattern":
        return isinstance(value, str) and _is_pattern(value)
    return value != [] if key == "enum" and isinstance(value, list) else _is_schema({key: value})


def _is_schema(schema: Schema) -> bool:
    with suppress(ValueError):
        return rs.meta.is_valid(schema | {"$schema": _DRAFT})
    return False


def _is_pattern(pattern: str) -> bool:
    with suppress(rs.ValidationError):
        return bool(rs.validator_for({"pattern": portable(pattern)}))
    return False


def _mend_references(root: Schema) -> Iterator[str]:
    """Generators often nest a schema without moving its definitions up."""
    nodes, document = list(subschemas(root, "")), Document(root)
    places = {
        name: f"#{pointer}{pointer_to([keyword, name])}"
        for pointer, node in reversed(nodes)
        for keyword in _DEFINITIONS
        for name in node.get(keyword, ())
    }
    for pointer, node in nodes:
        target = node.get("$ref", "#")
        if not (target.startswith("#") and document.find(target)):
            if place := places.get(target.rpartition("/")[2]):
                node["$ref"] = place
            else:
                del node["$ref"]
            yield f"{pointer}/$ref"
