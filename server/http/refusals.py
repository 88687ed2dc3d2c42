"""From any error to its response, in the dialect of the request."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from engines.errors import EngineError, RequestError
from server.http.errors import CLIENT_WENT_AWAY, as_request_error, status_of
from server.http.records import CURRENT

_RETRY_AFTER = {"retry-after": "5"}


def refusal(
    error: RequestError, scope: Scope, headers: Mapping[str, str] | None = None
) -> Response:
    CURRENT.get().error = error
    body = scope["dialect"].error_body(error)
    return JSONResponse(
        body, status_of(error), _RETRY_AFTER if status_of(error) == 429 else headers
    )


def install(app: FastAPI) -> None:
    for kind in (RequestError, EngineError, Exception):
        app.exception_handler(kind)(_answer)
    app.exception_handler(HTTPException)(_answer_routing_error)
    app.exception_handler(ClientDisconnect)(_answer_nobody)


async def _answer(request: Request, error: Exception) -> Response:
    return refusal(as_request_error(error), request.scope)


async def _answer_routing_error(request: Request, error: HTTPException) -> Response:
    path = request.url.path[:200]
    if allowed := (error.headers or {}).get("Allow"):
        code, message = "method_not_allowed", f"{path} takes {allowed}, not {request.method}."
    else:
        code = "unknown_route"
        message = f"There is no route {path}. {request.scope['dialect'].signpost}"
    return refusal(RequestError(code, message), request.scope, error.headers)


async def _answer_nobody(_: Request, __: Exception) -> Response:
    return Response(status_code=CLIENT_WENT_AWAY)
