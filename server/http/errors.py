"""Every failure, in OpenAI's shape."""

import re
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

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
_RETRY_AFTER = {"retry-after": "5"}
# Their causes come from libraries, which name files. The log has them whole.
_MAY_NAME_FILES = (errors.LoadError, errors.FetchError, errors.UnsupportedModelError)
_FOLDERS = re.compile(r"(?<![\w.:/#|-])/(?:[^/'\"\s,:;()]+(?: [^/'\"\s,:;()]+)?/)+")


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        return JSONResponse(
            self.body(), self.status, _RETRY_AFTER if self.status == 429 else headers
        )


def invalid_value(param: str, problem: str) -> ApiError:
    return ApiError(400, "invalid_value", f"Invalid '{param}': {problem}", param)


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind in type(error).__mro__:
        if kind in _ENGINE_ERRORS:
            status, code, param = _ENGINE_ERRORS[kind]
            hides = isinstance(error, _MAY_NAME_FILES)
            return ApiError(
                status, code, _FOLDERS.sub("", str(error)) if hides else str(error), param
            )
    return ApiError(500, "internal_error", "The server failed. Its log has the cause.")


def install(app: FastAPI) -> None:
    for kind in (ApiError, errors.EngineError, Exception):
        app.exception_handler(kind)(_answer)
    app.exception_handler(HTTPException)(_answer_routing_error)
    app.exception_handler(ClientDisconnect)(_answer_nobody)


async def _answer(_: Request, error: Exception) -> Response:
    return as_api_error(error).response()


async def _answer_routing_error(request: Request, error: HTTPException) -> Response:
    path = request.url.path[:200]
    if allowed := (error.headers or {}).get("Allow"):
        code, message = "method_not_allowed", f"{path} takes {allowed}, not {request.method}."
    else:
        code = "unknown_route"
        message = f"There is no route {path}. Chat is at POST /v1/chat/completions."
    return ApiError(error.status_code, code, message).response(error.headers)


async def _answer_nobody(_: Request, __: Exception) -> Response:
    return Response(status_code=CLIENT_WENT_AWAY)
