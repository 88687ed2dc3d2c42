"""How each tool's arguments are enforced. Only a strict tool can be refused."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from constraints.errors import ConstraintError
from constraints.schema.holds import Holds, Step
from constraints.schema.lower import has_value
from constraints.schema.mend import is_nullable, mended, outline
from constraints.schema.plan import SchemaPlan, plan_schema
from constraints.schema.walk import Schema, pointer_to, subschemas
from constraints.specs import Tool
from constraints.tools.grammar import Parameter, parameters_of
from constraints.tools.notations import JSON, Brackets, Notation, Tags
from constraints.tools.rules import BITS

INPUT = "input"
"""The one argument of a tool that takes free text."""
TEXT_PARAMETERS: Schema = {
    "type": "object",
    "properties": {INPUT: {"type": "string"}},
    "required": [INPUT],
    "additionalProperties": False,
}


def plan_tools(tools: Sequence[Tool], notation: Notation) -> list[SchemaPlan]:
    plans = []
    for tool in tools:
        nodes = (node for _, node in subschemas(tool.parameters or {}))
        if not tool.strict and any(map(is_nullable, nodes)):
            plans.append(_plan_leniently(tool.parameters or {}, notation))
            continue
        try:
            plans.append(_plan(tool.parameters or {}, notation, all_usable=not tool.strict))
        except ConstraintError as error:
            if tool.strict:
                raise ConstraintError(str(error), tool.name) from error
            plans.append(_plan_leniently(tool.parameters or {}, notation))
    return plans


def plan_outline(schema: Schema, notation: Notation) -> SchemaPlan:
    """Quick, and sure to succeed. All of the schema counts as loosened."""
    with suppress(ConstraintError):
        return replace(_plan(outline(schema), notation), unknown=[""])
    return replace(_plan(outline({}), notation), unknown=[""])


def _plan_leniently(sent: Schema, notation: Notation) -> SchemaPlan:
    schema, loosened = mended(sent)
    for only_sound_members in (False, True):
        if only_sound_members:
            loosened += _free_hopeless_members(schema)
        with suppress(ConstraintError):
            plan = _plan(schema, notation, all_usable=not only_sound_members)
            return replace(plan, unknown=[*loosened, *plan.unknown])
    return plan_outline(schema, notation)


def _free_hopeless_members(schema: Schema) -> list[str]:
    """Those that no value satisfies, or that are too intricate."""
    members, freed = schema.get("properties", {}), []
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    for key, member in list(members.items()):
        try:
            plan_schema(shared | {"type": "object", "properties": {key: member}, "required": [key]})
        except ConstraintError:
            members[key] = {}
            freed.append(pointer_to(["properties", key]))
    return freed


def _plan(schema: Schema, notation: Notation, *, all_usable: bool = False) -> SchemaPlan:
    plan = plan_schema(_as_arguments(schema))
    if all_usable and _forbids_an_argument(schema, plan.masked):
        raise ConstraintError("no value satisfies one of its arguments")
    if isinstance(notation, Tags):
        return _for_tags(_for_brackets(plan, JSON))
    return _for_brackets(plan, notation)


def _forbids_an_argument(schema: Schema, masked: Schema) -> bool:
    """By mistake, and not with `false` or `not`."""
    declared, planned = schema.get("properties", {}), masked.get("properties", {})
    other, definitions = masked.get("additionalProperties", True), masked.get("$defs", {})
    return not all(
        has_value(planned.get(key, other), definitions)
        for key, member in declared.items()
        if isinstance(member, dict) and "not" not in member
    )


def _as_arguments(schema: Schema) -> Schema:
    stated = schema.get("type", "object")
    if "object" not in (stated if isinstance(stated, list) else [stated]):
        raise ConstraintError("'type' at # must be 'object', since arguments are one")
    says_nothing = schema.keys() <= {"type", "properties", "required", "title", "description"}
    is_free_form = "type" in schema and "properties" not in schema
    if says_nothing and not (is_free_form or schema.get("properties") or schema.get("required")):
        schema = schema | {"additionalProperties": False}
    if "$ref" in schema:  # Older drafts ignore what stands beside it.
        schema = schema.copy()
        schema["allOf"] = [{"$ref": schema.pop("$ref")}, *schema.get("allOf", ())]
    return schema | {"type": "object"}


def _for_brackets(plan: SchemaPlan, notation: Brackets) -> SchemaPlan:
    """Holds the arguments for which `Values` lets more through than their schemas do."""

    def is_loose(schema: Any) -> bool:
        return isinstance(schema, dict) and any(
            node.get("patternProperties")
            or node.keys() & {"minProperties", "maxProperties"}
            or len(node.get("required", ())) > BITS
            or (notation.is_raw and node.keys() & {"pattern", "format"})
            for _, node in subschemas(schema)
        )

    if plan.holds is True or is_loose(plan.masked | {"properties": {}}):
        return replace(plan, holds=True)
    members = plan.masked.get("properties", {})
    held: dict[Step | None, Holds] = {key: True for key in members if is_loose(members[key])}
    return replace(plan, holds={**(plan.holds or {}), **held} or False)


def _for_tags(plan: SchemaPlan) -> SchemaPlan:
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
