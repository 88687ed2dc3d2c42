"""Every failure, as a status, a code and a message. A dialect gives it its shape."""

import re

from engines import errors
from engines.errors import RequestError

# Code and field. A subclass without a row gets its parent's.
_ENGINE_ERRORS: dict[type, tuple[str, str | None]] = {
    errors.UnknownModelError: ("model_not_found", "model"),
    errors.UnsupportedModelError: ("unsupported_model", "model"),
    errors.FetchError: ("fetch_failed", "model"),
    errors.InsufficientMemoryError: ("insufficient_memory", "model"),
    errors.ModelBusyError: ("model_busy", "model"),
    errors.OverloadedError: ("overloaded", None),
    errors.LoadError: ("load_failed", "model"),
    errors.ShuttingDownError: ("shutting_down", None),
    errors.OutOfRetriesError: ("retries_exhausted", None),
    errors.UnmetConstraintError: ("constraint_failed", None),
    errors.EngineError: ("generation_failed", None),
}
_CODES = {
    401: "invalid_api_key",
    403: "admin_key_required changes_not_allowed host_not_allowed origin_not_allowed",
    404: "model_not_found response_not_found unknown_route",
    405: "method_not_allowed",
    408: "request_timeout",
    409: "model_busy model_listed",
    413: "request_too_large",
    422: "retries_exhausted constraint_failed",
    429: "overloaded",
    500: "load_failed generation_failed internal_error",
    503: "fetch_failed insufficient_memory shutting_down not_ready",
}
_STATUSES = {code: status for status, codes in _CODES.items() for code in codes.split()}
CLIENT_WENT_AWAY = 499
# Their causes come from libraries, which name files. The log has them whole.
_MAY_NAME_FILES = (errors.LoadError, errors.FetchError, errors.UnsupportedModelError)
_FOLDERS = re.compile(r"(?<![\w.:/#|-])/(?:[^/'\"\s,:;()]+(?: [^/'\"\s,:;()]+)?/)+")


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    for kind in type(error).__mro__:
        if kind in _ENGINE_ERRORS:
            code, field = _ENGINE_ERRORS[kind]
            hides = isinstance(error, _MAY_NAME_FILES)
            own = RequestError(code, _FOLDERS.sub("", str(error)) if hides else str(error), field)
            own.__cause__ = error
            return own
    return RequestError("internal_error", "The server failed. Its log has the cause.")


def status_of(error: RequestError) -> int:
    return _STATUSES.get(error.code, 400)
