"""Anthropic's routes and errors."""

from collections.abc import Mapping

from engines.errors import ContextLengthError, RequestError
from server.apis.anthropic import shapes
from server.apis.anthropic.messages import count_tokens, create_message
from server.apis.anthropic.models import list_models, retrieve_model
from server.apis.anthropic.request import MessagesRequest
from server.core.validation import Json
from server.http.dialect import Dialect, get, post
from server.http.wire import Framing, as_named, status_of

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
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
    return path.startswith(("/v1/messages", "/v1/v1/messages", "/messages"))


ANTHROPIC = Dialect(
    "Anthropic",
    _claims,
    [
        post(
            "/v1/messages",
            "Create a message",
            create_message,
            MessagesRequest,
            shapes.AssistantMessage,
            shapes.MessageEvent,
            Framing(as_named, ping={"type": "ping"}),
        ),
        post(
            "/v1/messages/count_tokens",
            "Count a request's tokens",
            count_tokens,
            MessagesRequest,
            shapes.TokenCount,
        ),
        get(
            "/v1/models", "The served models", list_models, reply=shapes.ModelPage, takes_query=True
        ),
        get(
            "/v1/models/{name:path}",
            "One model",
            retrieve_model,
            reply=shapes.ModelInfo,
            takes_query=True,
        ),
    ],
    _error_body,
    shapes.AnthropicError,
    "Messages are at POST /v1/messages. Anthropic's SDKs take a base URL without /v1.",
    id_header="request-id",
)
