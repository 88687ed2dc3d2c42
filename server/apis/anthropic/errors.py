from engines.errors import ContextLengthError, RequestError
from server.http.errors import status_of
from server.http.records import CURRENT
from server.http.wire import Json

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_body(error: RequestError) -> Json:
    kind = _TYPES.get(
        status_of(error), "invalid_request_error" if status_of(error) < 500 else "api_error"
    )
    message = error.naming_its_field()
    if isinstance(error, ContextLengthError):  # Agents read both counts from this, and compact.
        message = f"prompt is too long: {error.tokens} tokens > {error.context - 1} maximum"
    cause: Json = {"type": kind, "message": message}
    if error.field == "thread":  # The SDKs' tool runners then send each turn whole.
        cause["details"] = {"error_code": "thread_unsupported_request", "unsupported": ["thread"]}
    return {"type": "error", "error": cause, "request_id": CURRENT.get().id}
