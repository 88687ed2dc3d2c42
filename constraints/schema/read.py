"""A schema as it was sent: its draft, its faults, and its validator."""

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import takewhile
from typing import Any

import jsonschema_rs as rs

from constraints.errors import ConstraintError
from constraints.schema.patterns import portable
from constraints.schema.walk import APPLICATORS, Document, Schema, pointer_to, subschemas

DRAFTS = {
    "2020-12": "https://json-schema.org/draft/2020-12/schema",
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft-07": "http://json-schema.org/draft-07/schema#",
    "draft-06": "http://json-schema.org/draft-06/schema#",
    "draft-04": "http://json-schema.org/draft-04/schema#",
}
FORMATS = frozenset(rs.known_formats(rs.Draft202012))
_NOTES = {"id", "title", "description", "default", "examples", "discriminator", "definitions"}
_NOTES |= {"deprecated", "readOnly", "writeOnly"}
# The first draft that has each keyword, for those that draft 4 lacks.
_SINCE = {
    **dict.fromkeys(["const", "contains", "propertyNames"], "draft-06"),
    **dict.fromkeys(["if", "then", "else"], "draft-07"),
    **dict.fromkeys(["dependentRequired", "dependentSchemas"], "2019-09"),
    **dict.fromkeys(["minContains", "maxContains"], "2019-09"),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], "2019-09"),
    "prefixItems": "2020-12",
}
_ASSERTIONS = APPLICATORS.union(
    _SINCE,
    ["type", "enum", "format", "pattern", "minLength", "maxLength", "multipleOf", "required"],
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "uniqueItems"],
    ["minItems", "maxItems", "minProperties", "maxProperties"],
)
_MESSAGE_CHARACTERS = 300
_PATTERNS = rs.FancyRegexOptions(backtrack_limit=50_000)
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-V[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
# Formats of Pydantic's own.
_MEANINGS: dict[str, Schema] = {
    **{f"uuid{version}": {"pattern": _UUID.replace("V", version)} for version in "1345678"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}


def in_its_draft(schema: Schema | bool) -> Schema:
    """A copy that names its draft: the stated one, else the newest in which it is valid."""
    if isinstance(schema, bool):
        schema = {} if schema else {"not": {}}
    stated = [uri for name, uri in DRAFTS.items() if name in str(schema.get("$schema"))]
    copy: Schema = json.loads(json.dumps(schema))
    _respell_patterns(copy)
    errors = []
    for uri in stated or DRAFTS.values():
        try:
            rs.meta.validate(copy | {"$schema": uri})
        except rs.ValidationError as error:
            errors.append(error)
        else:
            _spell_out_formats(copy)
            _refuse_circles(copy)
            return copy | {"$schema": uri}
    raise _broken(errors[0])


def _respell_patterns(schema: Schema) -> None:
    for _, node in subschemas(schema, anywhere=True):
        if isinstance(pattern := node.get("pattern"), str):
            node["pattern"] = portable(pattern)
        if isinstance(patterns := node.get("patternProperties"), dict):
            node["patternProperties"] = {portable(key): value for key, value in patterns.items()}


def _spell_out_formats(schema: Schema) -> None:
    for _, node in subschemas(schema):
        if str(node.get("format")) in _MEANINGS:
            node.setdefault("allOf", []).append(deepcopy(_MEANINGS[node.pop("format")]))


def _refuse_circles(schema: Schema) -> None:
    document = Document(schema)
    for pointer, node in subschemas(schema):
        seen: set[int] = set()
        while str(reference := node.get("$ref")).startswith("#") and id(node) not in seen:
            seen.add(id(node))
            node = next(iter(document.find(str(reference))), {})
        if id(node) in seen:
            raise ConstraintError(f"'$ref' at {pointer} leads only back to itself")


def validator_of(schema: Schema) -> rs.Validator:
    try:
        return rs.validator_for(
            schema, validate_formats=True, offline=True, pattern_options=_PATTERNS
        )
    except rs.ValidationError as error:
        if isinstance(error.kind, rs.ValidationErrorKind.Referencing):
            raise _bad_reference(schema, error.message) from error
        raise _broken(error) from error


def unknown_keywords(schema: Schema) -> Iterator[str]:
    """The pointers of what constrains nothing, as the standard has it, but may be meant to."""
    newer = list(takewhile(lambda name: name not in schema["$schema"], DRAFTS))
    known = _ASSERTIONS - {keyword for keyword, since in _SINCE.items() if since in newer}
    for pointer, node in subschemas(schema, ""):
        is_alone = "$ref" in node and "2019-09" in newer  # Older drafts ignore what is beside it.
        for keyword in node:
            is_note = keyword in _NOTES or keyword.startswith(("$", "x-"))
            if not is_note and (is_alone or keyword not in known):
                yield pointer + pointer_to([keyword])
        if str(node.get("format", "date")) not in FORMATS:
            yield f"{pointer}/format"


def unsatisfiable(schema: Schema) -> ConstraintError:
    """Names the deepest cause."""
    reasons = rs.canonical.find_unsatisfiable(schema, validate_formats=True, offline=True)
    pointer = max(reasons, key=lambda p: (bool(_causes(reasons[p])), len(p)), default="")
    parts = [
        f"{' and '.join(map(repr, cause.keywords)) or 'the schema'} at #{cause.pointer}"
        for cause in _causes(reasons.get(pointer))
    ]
    return ConstraintError(f"no value satisfies {' together with '.join(parts) or 'it'}")


def _causes(reason: Any) -> list[Any]:
    return [reason.cause] if hasattr(reason, "cause") else getattr(reason, "causes", [])


def _broken(error: rs.ValidationError) -> ConstraintError:
    while isinstance(error.kind, rs.ValidationErrorKind.AnyOf):  # Of the draft's own schema.
        causes = (cause for branch in error.kind.context for cause in branch)
        error = max(causes, key=lambda cause: len(cause.instance_path))
    where = pointer_to(error.instance_path)
    return ConstraintError(f"#{where} is wrong: {error.message[:_MESSAGE_CHARACTERS]}")


def _bad_reference(schema: Schema, message: str) -> ConstraintError:
    for pointer, node in subschemas(schema, anywhere=True):
        target = node.get("$ref")
        name = isinstance(target, str) and (target.partition("#")[0].lstrip("./") or target[1:])
        if name and f"{name}'" in message:
            return ConstraintError(
                f"'$ref' at {pointer} names {str(target)[:200]!r}, which is not in the schema. "
                "Nothing is ever fetched, so put it under '$defs'"
            )
    return ConstraintError(f"a '$ref' cannot be followed: {message[:_MESSAGE_CHARACTERS]}")
