"""Every failure, as a status, a code and a message. A dialect gives it its shape."""

import re

from engines import errors

# Status, code and param. A subclass without a row gets its parent's.
_ENGINE_ERRORS: dict[type, tuple[int, str, str | None]] = {
    errors.UnknownModelError: (404, "model_not_found", "model"),
    errors.ContextLengthError: (400, "context_length_exceeded", "messages"),
    errors.UnsupportedModelError: (400, "unsupported_model", "model"),
    errors.FetchError: (503, "fetch_failed", "model"),
    errors.InsufficientMemoryError: (503, "insufficient_memory", "model"),
    errors.ModelBusyError: (409, "model_busy", "model"),
    errors.OverloadedError: (429, "overloaded", None),
    errors.LoadError: (500, "load_failed", "model"),
    errors.ShuttingDownError: (503, "shutting_down", None),
    errors.OutOfRetriesError: (422, "retries_exhausted", None),
    errors.UnmetConstraintError: (422, "constraint_failed", None),
    errors.EngineError: (500, "generation_failed", None),
}
CLIENT_WENT_AWAY = 499
# Their causes come from libraries, which name files. The log has them whole.
_MAY_NAME_FILES = (errors.LoadError, errors.FetchError, errors.UnsupportedModelError)
_FOLDERS = re.compile(r"(?<![\w.:/#|-])/(?:[^/'\"\s,:;()]+(?: [^/'\"\s,:;()]+)?/)+")


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def naming_its_field(self) -> str:
        """For a dialect whose errors have only a message."""
        is_named = not self.param or self.param == "model" or f"'{self.param}'" in str(self)
        return str(self) if is_named else f"{self.param}: {self}"


class TooLongError(ApiError):
    """Some clients shorten their history when they find their own API's words for this."""

    def __init__(
        self,
        tokens: int,
        context: int,
        field: str,
        remedy: str = "Shorten it.",
        *,
        exact: bool = True,
    ) -> None:
        message = (
            f"This model's maximum context length is {context} tokens, including the reply. "
            f"However, the prompt has {'' if exact else 'at least '}{tokens} tokens. {remedy}"
        )
        super().__init__(400, "context_length_exceeded", message, field)
        self.tokens, self.context = tokens, context


def invalid_value(param: str, problem: str) -> ApiError:
    return ApiError(400, "invalid_value", f"Invalid '{param}': {problem}", param)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind in type(error).__mro__:
        if kind in _ENGINE_ERRORS:
            status, code, param = _ENGINE_ERRORS[kind]
            hides = isinstance(error, _MAY_NAME_FILES)
            own = ApiError(
                status, code, _FOLDERS.sub("", str(error)) if hides else str(error), param
            )
            own.__cause__ = error
            return own
    return ApiError(500, "internal_error", "The server failed. Its log has the cause.")
