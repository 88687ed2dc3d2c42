"""/openapi.json. Handlers read their bodies themselves, so FastAPI cannot describe them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from server.core.validation import Json, WireModel
from server.dialects import DIALECTS
from server.http.dialect import Dialect, Operation
from server.http.wire import FORM_TYPE, IGNORED_FIELDS_HEADER

Schemas = Mapping[Any, Json]
_TEXTS: dict[str, dict[str, object]] = {"text/plain": {}, "text/html": {}}  # / is also the page.


class _Schemas(GenerateJsonSchema):
    """Adds what `WireModel` does before its fields see anything."""

    def model_schema(self, schema: ModelSchema) -> Json:
        described, kind = super().model_schema(schema), schema["cls"]
        if not issubclass(kind, WireModel) or "properties" not in described:
            return described
        properties = described["properties"]
        for name in properties.keys() - set(described.get("required", ())):
            if {"type": "null"} not in properties[name].get("anyOf", ()):
                properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
        for name in sorted(kind.harmless):
            properties[name] = {"description": "Accepted, and cannot change the reply."}
        for name, alias in kind.aliases.items():
            properties[name] = {"description": f"Another spelling of `{alias.path}`."}
            if alias.path in described.get("required", ()):
                described["required"].remove(alias.path)
                described["anyOf"] = [{"required": [key]} for key in (alias.path, name)]
        for name, unbuilt in kind.unbuilt.items():
            note = f"Refused, unless it asks for nothing. {unbuilt.remedy}"
            properties[name] = {"description": note, "enum": [None, *unbuilt.neutral]}
        return described


@cache
def document() -> Json:
    parts: list[Any] = [dialect.error_shape for dialect in DIALECTS]
    routes = defaultdict[tuple[str, str], list[tuple[Dialect, Operation]]](list)
    for dialect in reversed(DIALECTS):
        for operation in dialect.operations:
            event = operation.framing and operation.framing.event
            parts += filter(None, (operation.body, operation.reply, event))
            route = operation.path.replace(":path", ""), operation.method
            routes[route].append((dialect, operation))
    found, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in dict.fromkeys(parts)],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    schemas = {kind: schema for (kind, _), schema in found.items()}
    paths: dict[str, Json] = {}
    for (path, method), variants in routes.items():
        paths.setdefault(path, {})[method.lower()] = _describe(path, variants, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tokenmill",
            "version": version("tokenmill"),
            "description": f"Unknown fields pass, and are named in {IGNORED_FIELDS_HEADER}.",
        },
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
        "security": [{}, {"key": []}, {"x-api-key": []}],
    }


def _describe(path: str, variants: Sequence[tuple[Dialect, Operation]], schemas: Schemas) -> Json:
    """Dialects that share a route differ only in what they answer."""
    dialect, operation = variants[0]

    def as_json(*kinds: Any) -> Json:
        return {"application/json": {"schema": _any_of(kinds, schemas)}} if any(kinds) else {}

    content = as_json(*(own.reply for _, own in variants))
    if framing := operation.framing:
        event = _any_of([framing.event or operation.reply, dialect.error_shape], schemas)
        if framing.has_comments:
            data = [{"contentMediaType": "application/json", "contentSchema": event}]
            closing = [{"const": "[DONE]"}] * bool(framing.closing)
            event = {"properties": {"data": {"anyOf": [*data, *closing]}}}
        content[framing.media_type] = {"schema": event}
    content |= {media_type: {} for media_type in operation.other_types}
    errors = as_json(*(own.error_shape for own, _ in variants))
    described: Json = {
        "summary": operation.summary,
        "tags": [own.name for own, _ in variants],
        "responses": {
            "200": {"description": "Success", "content": content or _TEXTS},
            "default": {"description": "An error", "content": errors},
        },
    }
    if operation.form_limit:
        file = {"properties": {"file": {"type": "string", "format": "binary"}}}
        form = {"type": "object", "allOf": [schemas[operation.body]], "required": ["file"], **file}
        described["requestBody"] = {"required": True, "content": {FORM_TYPE: {"schema": form}}}
    elif operation.body:
        described["requestBody"] = {"required": True, "content": as_json(operation.body)}
    if name := path.partition("{")[2].partition("}")[0]:
        text = {"type": "string", "minLength": 1}
        described["parameters"] = [{"name": name, "in": "path", "required": True, "schema": text}]
    return described


def _any_of(kinds: Sequence[Any], schemas: Schemas) -> Json:
    return {"anyOf": [schemas[kind] for kind in kinds]} if len(kinds) > 1 else schemas[kinds[0]]
