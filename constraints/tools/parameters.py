"""A tool's arguments one by one, for formats that tag each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from constraints.errors import ConstraintError
from constraints.schema.holds import Holds, Step
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema
from constraints.tools.arguments import TextKinds

_ALL = frozenset(["null", "boolean", "number", "string", "array", "object"])
_TYPES = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class Parameter:
    name: str | None
    """None stands for any number of them, of any name."""
    schema: Schema
    types: frozenset[str]
    required: bool


def parameters_of(masked: Schema) -> list[Parameter]:
    """Those that any alternative declares, and then any others."""
    definitions = masked.get("$defs", {})
    objects = [shape for leaf in _alternatives(masked, definitions) for shape in _shapes(leaf)]
    names: list[str | None] = [
        *dict.fromkeys(name for shape in objects for name in shape.get("properties", ()))
    ]
    parameters = []
    for name in [*names, None]:
        options = [option for shape in objects for option in _members(shape, name)]
        if leaves := _alternatives({"anyOf": options}, definitions):
            schema = leaves[0] if len(leaves) == 1 else {"anyOf": leaves}
            if all("enum" in leaf or leaf.get("type") == ["null"] for leaf in leaves):
                schema = {"enum": [value for leaf in leaves for value in leaf.get("enum", [None])]}
            required = all(name in shape.get("required", ()) for shape in objects)
            types = frozenset(kind for leaf in leaves for kind in _types(leaf))
            parameters.append(Parameter(name, schema | {"$defs": definitions}, types, required))
    return parameters


def text_kinds(masked: Schema) -> TextKinds:
    return {None: _ALL} | {parameter.name: parameter.types for parameter in parameters_of(masked)}


def for_tags(plan: SchemaPlan) -> SchemaPlan:
    """Holds what the grammar of tags cannot vouch for."""
    masked = plan.masked
    if odd := [p.name for p in parameters_of(masked) if ">" in (p.name or "")]:
        raise ConstraintError(f"this model's format cannot write the '>' in the key {odd[0]!r}")
    unsure = [p for p in parameters_of(masked) if "string" in p.types and not _is_plain_text(p)]
    is_simple = masked.keys().isdisjoint(["$ref", "anyOf", "minProperties", "maxProperties"])
    is_simple &= len(masked.get("enum", ())) < 2
    is_simple &= not masked.get("patternProperties")
    if plan.holds is True or not is_simple or any(p.types != {"string"} for p in unsure):
        return replace(plan, holds=True)
    held: dict[Step | None, Holds] = {parameter.name: True for parameter in unsure}
    return replace(plan, holds={**(plan.holds or {}), **held} or False)


def _is_plain_text(parameter: Parameter) -> bool:
    keywords = parameter.schema.keys() - {"$defs"}
    return keywords == {"type"} or (keywords == {"enum"} and parameter.types <= {"string", "null"})


def _shapes(leaf: Schema) -> Iterator[Schema]:
    """An object that admits few values, such as an empty one, comes as an enum."""
    if "enum" not in leaf:
        yield leaf
    for constant in leaf.get("enum", ()):
        properties = {key: {"enum": [value]} for key, value in constant.items()}
        yield {"properties": properties, "required": list(constant), "additionalProperties": False}


def _members(shape: Schema, name: str | None) -> list[Any]:
    if name in shape.get("properties", ()):
        return [shape["properties"][name]]
    return [*shape.get("patternProperties", {}).values(), shape.get("additionalProperties", True)]


def _alternatives(schema: Any, definitions: Schema, seen: tuple[str, ...] = ()) -> list[Schema]:
    if isinstance(schema, bool):
        return [{"type": sorted(_ALL)}] * schema
    if reference := schema.get("$ref"):
        target = reference not in seen and definitions[reference.rpartition("/")[2]]
        return _alternatives(target, definitions, (*seen, reference))
    if "anyOf" in schema:
        return [leaf for part in schema["anyOf"] for leaf in _alternatives(part, definitions, seen)]
    return [] if schema.get("allOf") == [False] else [schema]


def _types(leaf: Schema) -> Iterator[str]:
    if "enum" in leaf:
        yield from (_TYPES.get(type(value), "number") for value in leaf["enum"])
        return
    stated = leaf.get("type", _ALL)
    for kind in [stated] if isinstance(stated, str) else stated:
        yield "number" if kind == "integer" else kind
