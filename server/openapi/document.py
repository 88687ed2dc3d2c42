from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from server.admin.models import ModelRequest
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.completions.request import CompletionRequest
from server.apis.openai.embeddings import EmbeddingRequest
from server.apis.openai.responses.request import ResponseRequest
from server.apis.openai.tokens import Detokenize, TokenizeChat, TokenizeText
from server.http.wire import IGNORED_FIELDS_HEADER, Json, WireModel
from server.openapi import replies


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    body: Any = None
    reply: Any = None
    event: Any = None
    """What each event's data holds, where it can stream."""


OPERATIONS = (
    Operation(
        "post",
        "/v1/chat/completions",
        "Chat",
        ChatRequest,
        replies.ChatCompletion,
        replies.ChatChunk | replies.Error,
    ),
    Operation(
        "post",
        "/v1/completions",
        "Continue or score a text",
        CompletionRequest,
        replies.TextCompletion,
        replies.TextCompletion | replies.Error,
    ),
    Operation(
        "post",
        "/v1/responses",
        "Create a response",
        ResponseRequest,
        replies.Response,
        replies.ResponseEvent,
    ),
    Operation(
        "post",
        "/v1/responses/input_tokens",
        "Count a request's tokens",
        ResponseRequest,
        replies.InputTokens,
    ),
    Operation("get", "/v1/responses/{response_id}", "A stored response", reply=replies.Response),
    Operation("delete", "/v1/responses/{response_id}", "Forget one", reply=replies.Deleted),
    Operation("post", "/v1/embeddings", "Embed texts", EmbeddingRequest, replies.Embeddings),
    Operation("get", "/v1/models", "The served models", reply=replies.Models),
    Operation("get", "/v1/models/{name}", "One model", reply=replies.Model),
    Operation(
        "post",
        "/v1/models/load",
        "Load a model",
        ModelRequest,
        event=replies.Progress | replies.Model | replies.Error,
    ),
    Operation("post", "/v1/models/unload", "Unload a model", ModelRequest, replies.Model),
    Operation("post", "/tokenize", "A text's tokens", TokenizeText | TokenizeChat, replies.Tokens),
    Operation("post", "/detokenize", "Tokens as text", Detokenize, replies.Text),
    Operation("get", "/health", "Whether the process answers", reply=replies.Status),
    Operation("get", "/ready", "Whether it should be sent work", reply=replies.Status),
    Operation("get", "/metrics", "In Prometheus's text format"),
)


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
        for name, unbuilt in kind.unbuilt.items():
            note = f"Refused, unless it asks for nothing. {unbuilt.remedy}"
            properties[name] = {"description": note, "enum": [None, *unbuilt.neutral]}
        return described


@cache
def document() -> Json:
    parts = (part for o in OPERATIONS for part in (o.body, o.reply, o.event) if part)
    found, shared = TypeAdapter.json_schemas(
        [
            (kind, "validation", TypeAdapter(kind))
            for kind in dict.fromkeys([replies.Error, *parts])
        ],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )
    schemas = {kind: schema for (kind, _), schema in found.items()}
    paths: dict[str, Json] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method] = _describe(operation, schemas)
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
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"key": []}],
    }


def _describe(operation: Operation, schemas: dict[Any, Json]) -> Json:
    def as_json(kind: Any) -> Json:
        return {"application/json": {"schema": schemas[kind]}} if kind else {}

    content = as_json(operation.reply)
    if operation.event:
        data: Json = {
            "contentMediaType": "application/json",
            "contentSchema": schemas[operation.event],
        }
        data = {"anyOf": [data, {"const": "[DONE]"}]}
        content["text/event-stream"] = {"schema": {"properties": {"data": data}}}
    described: Json = {
        "summary": operation.summary,
        "responses": {
            "200": {"description": "Success", "content": content or {"text/plain": {}}},
            "default": {"description": "An error", "content": as_json(replies.Error)},
        },
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": as_json(operation.body)}
    if name := operation.path.partition("{")[2].rstrip("}"):
        text = {"type": "string", "minLength": 1}
        described["parameters"] = [{"name": name, "in": "path", "required": True, "schema": text}]
    return described
