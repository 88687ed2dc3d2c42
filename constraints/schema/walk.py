"""Where a schema, as it was written, has other schemas."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else", "not")
_INSIDE = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
DEPENDENT = ("dependencies", "dependentSchemas")
MAPS = ("properties", "patternProperties", "$defs", "definitions", *DEPENDENT)
APPLICATORS = frozenset([*IN_PLACE, *_INSIDE, *MAPS])
_DATA = ("const", "enum", "default", "examples", "example")


def under(schema: Schema, keyword: str) -> Iterator[tuple[str, Schema]]:
    """The schemas that one keyword holds, each with its pointer from `schema`."""
    value = schema.get(keyword)
    members: Any = [(None, value)]
    if isinstance(value, list):
        members = enumerate(value)
    elif isinstance(value, dict) and keyword in MAPS:
        members = value.items()
    for key, member in members:
        if isinstance(member, dict):
            yield pointer_to([keyword] if key is None else [keyword, key]), member


def subschemas(
    schema: Schema, pointer: str = "#", *, anywhere: bool = False
) -> Iterator[tuple[str, Schema]]:
    """Itself first. `anywhere` looks under unknown keywords too, where a $ref may point."""
    yield pointer, schema
    for keyword in list(schema):
        if keyword in APPLICATORS or (anywhere and keyword not in _DATA):
            for step, member in under(schema, keyword):
                yield from subschemas(member, pointer + step, anywhere=anywhere)


def pointer_to(path: list[Any]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
