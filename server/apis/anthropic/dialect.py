"""Anthropic's routes and errors, and its list of models in pages."""

from collections.abc import Mapping

from engines.errors import ContextLengthError, RequestError, invalid_value
from engines.registry.entry import Entry
from server.apis.anthropic import files, shapes
from server.apis.anthropic.messages import count_tokens, create_message
from server.core.abilities import modified_at, plan_all
from server.core.context import RequestContext
from server.core.files import CONTENT_TYPE, download, page_size
from server.core.validation import Json
from server.http.dialect import Dialect, delete_stored, get, get_stored, post, upload
from server.http.wire import Framing, as_named, status_of

_PAGE, _LARGEST_PAGE = 20, 1000
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


async def list_models(request: RequestContext, query: Mapping[str, str]) -> Json:
    await plan_all(request.registry, request.registry.entries())
    entries = request.registry.entries()
    names = [name for name, e in entries.items() if not e.choice or e.choice.writes]
    limit = page_size(query, _PAGE, _LARGEST_PAGE)
    for cursor in ("after_id", "before_id"):
        if cursor in query:
            if query[cursor] not in names:
                raise invalid_value(cursor, "it must be the id of a listed model.")
            at = names.index(query[cursor])
            names = names[at + 1 :] if cursor == "after_id" else names[:at]
    page = names[-limit:] if "before_id" in query else names[:limit]
    return {
        "data": [_describe(name, entries[name]) for name in page],
        "has_more": len(page) < len(names),
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
    }


async def retrieve_model(request: RequestContext, name: str, query: Mapping[str, str]) -> Json:
    if not name:
        return await list_models(request, query)
    await plan_all(request.registry, [name])
    return _describe(name, request.registry.entry(name))


def _describe(name: str, entry: Entry) -> Json:
    context = entry.context
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": modified_at(entry),
        "lifecycle": "active",
        "max_input_tokens": context and context - 1,
        "max_tokens": context and context - 1,
        "vision": entry.sees,
    }


def _error_body(error: RequestError, request_id: str) -> Json:
    kind = _TYPES.get(status_of(error), "api_error" if error.is_fault else "invalid_request_error")
    message = error.naming_its_field()
    if isinstance(error, ContextLengthError):  # Agents read both counts from this, and compact.
        message = f"prompt is too long: {error.tokens} tokens > {error.context - 1} maximum"
    cause: Json = {"type": kind, "message": message}
    if error.field == "thread":  # The SDKs' tool runners then send each turn whole.
        cause["details"] = {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}
    return {"type": "error", "error": cause, "request_id": request_id}


def _claims(method: str, path: str, headers: Mapping[str, str]) -> bool:
    if path.startswith("/v1/models"):  # OpenAI has these too.
        return method == "GET" and "anthropic-version" in headers
    if path.startswith("/v1/files"):
        return "anthropic-version" in headers
    return path.startswith(("/v1/messages", "/v1/v1/messages", "/messages"))


_FILE = "/v1/files/{file_id}"
_EVENTS = Framing(shapes.MessageEvent, as_named, ping=lambda *_: {"type": "ping"})
_OPERATIONS = [
    post("/v1/messages", "Create a message", create_message, shapes.AssistantMessage, _EVENTS),
    post("/v1/messages/count_tokens", "Count a request's tokens", count_tokens, shapes.TokenCount),
    get("/v1/models", "The served models", list_models, shapes.ModelPage),
    get("/v1/models/{name:path}", "One model", retrieve_model, shapes.ModelInfo),
    upload("/v1/files", "Upload a file", files.create, files.FileMetadata),
    get_stored("/v1/files", "The stored files", files.list_files, files.FilePage),
    get_stored(_FILE, "One file", files.retrieve, files.FileMetadata),
    get_stored(f"{_FILE}/content", "Download one", download, other_types=[CONTENT_TYPE]),
    delete_stored(_FILE, "Delete one", files.delete, files.DeletedFile),
]
ANTHROPIC = Dialect(
    "Anthropic",
    _claims,
    _OPERATIONS,
    _error_body,
    shapes.AnthropicError,
    "Messages are at POST /v1/messages. Anthropic's SDKs take a base URL without /v1.",
    id_header="request-id",
)
