"""Joins a lowered schema to its definitions. llguidance refuses one that admits no value."""

from collections.abc import Collection, Mapping
from typing import Any

from constraints.schema.walk import Schema, subschemas


def with_definitions(root: Schema | bool, definitions: Mapping[str, Schema | bool]) -> Schema:
    schema: Schema = root if isinstance(root, dict) else {"allOf": [root]}
    if not definitions:
        return schema
    # From nothing upwards, so that a definition that can only go on for ever counts as empty too.
    filled: set[str] = set()
    while more := {n for n, d in definitions.items() if n not in filled and has_value(d, filled)}:
        filled |= more
    schema = schema | {"$defs": {name: definitions[name] for name in definitions if name in filled}}
    for _, node in subschemas(schema):
        if "$ref" in node and not has_value(node, filled):
            node["allOf"] = [False]
            del node["$ref"]
    return schema


def has_value(schema: Any, filled: Collection[str]) -> bool:
    if isinstance(schema, bool):
        return schema
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2] in filled
    if schema.get("allOf") == [False]:
        return False
    if "anyOf" in schema:
        return any(has_value(option, filled) for option in schema["anyOf"])
    least, first = schema.get("minItems", 0), schema.get("prefixItems", [])
    items = [*first, schema.get("items", True)][:least]
    members = [schema["properties"][key] for key in schema.get("required", ())]
    return all(has_value(part, filled) for part in [*items, *members])
