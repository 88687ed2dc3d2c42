"""What surrounds every route: the request's context and its record, and refusals as responses."""

import re
from collections.abc import Callable, Container, Mapping

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.errors import EngineError, RequestError
from server.core.context import RequestContext
from server.core.record import Record
from server.core.service import Service
from server.http.wire import REQUEST_ID_HEADER, status_of

_CLIENT_WENT_AWAY = 499
_RETRY_AFTER = {"retry-after": "5"}
_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
# Asked for every few seconds, so they are logged only when they fail.
_PROBES = ("/health", "/ready", "/metrics", "/v1/models")
_PAGES_FILES = "/static/"  # Dozens for each visit.


class ContextMiddleware:
    """Keeps a context in `scope["context"]` until the last byte is sent, or the client has gone."""

    def __init__(self, app: ASGIApp, service: Callable[[], Service], paths: Container[str]) -> None:
        self._app, self._service, self._paths = app, service, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get(REQUEST_ID_HEADER, "")
        request = RequestContext(self._service(), given if _PLAIN_ID.fullmatch(given) else None)
        scope["context"], record, status = request, request.record, 0

        async def recorded(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                if not request.service.is_on_ray:  # Ray returns it.
                    headers[REQUEST_ID_HEADER] = record.id
                if own_header := scope["dialect"].id_header:
                    headers[own_header] = record.id
            else:
                record.is_complete = not message.get("more_body") and status != _CLIENT_WENT_AWAY
            await send(message)

        try:
            async with request:
                await self._app(scope, receive, recorded)
        finally:
            self._close(record, scope, status)

    def _close(self, record: Record, scope: Scope, status: int) -> None:
        # A guard's refusal has met no route, and unknown paths would be labels without end.
        known = scope["path"] if scope["path"] in self._paths else "other"
        route = scope["route"].path_format if "route" in scope else known
        # Starlette refuses a bad preflight or range by itself, with no error of ours.
        is_refused = 400 <= status < _CLIENT_WENT_AWAY and not record.error
        outcome = "refused" if is_refused or (route, status) == ("/ready", 503) else record.outcome
        if metrics := self._service().metrics:
            metrics.requests.labels(route, outcome).inc()
        if outcome != "ok" or not (route in _PROBES or route.startswith(_PAGES_FILES)):
            method = scope["method"][:16]
            record.log(outcome, scope["path"], method=method, route=route, status=status)


def refusal(failure: Exception, scope: Scope, headers: Mapping[str, str] | None = None) -> Response:
    """In the dialect of the request."""
    dialect, record = scope["dialect"], scope["context"].record
    record.error = error = dialect.explain(failure)
    body, status = dialect.error_body(error, record.id), status_of(error)
    return JSONResponse(body, status, _RETRY_AFTER if status == 429 else headers)


def answer_errors(app: FastAPI) -> None:
    for kind in (RequestError, EngineError, Exception):
        app.exception_handler(kind)(_answer)
    app.exception_handler(HTTPException)(_answer_routing_error)
    app.exception_handler(ClientDisconnect)(_answer_nobody)


async def _answer(http: Request, error: Exception) -> Response:
    return refusal(error, http.scope)


async def _answer_routing_error(http: Request, error: HTTPException) -> Response:
    path = http.url.path[:200]
    if allowed := (error.headers or {}).get("Allow"):
        code, message = "method_not_allowed", f"{path} takes {allowed}, not {http.method}."
    else:
        code = "unknown_route"
        message = f"There is no route {path}. {http.scope['dialect'].signpost}"
    return refusal(RequestError(code, message), http.scope, error.headers)


async def _answer_nobody(_: Request, __: Exception) -> Response:
    return Response(status_code=_CLIENT_WENT_AWAY)
