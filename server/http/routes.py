"""From an operation to a route: reads the body, runs the handler, and sends what it returns."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic_core import to_json
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from engines.errors import EngineError, RequestError, as_request_error
from server.core.context import Answer, Content, RequestContext
from server.core.validation import Json
from server.http.bodies import BodyReader, FormReader
from server.http.dialect import Answerer, Dialect, Operation
from server.http.wire import DROPPED_MESSAGES_HEADER, IGNORED_FIELDS_HEADER, Framing

logger = logging.getLogger("tokenmill")

T = TypeVar("T")

_HEADER_CHARACTERS = 1000


def add_route(
    router: APIRouter,
    dialect: Dialect,
    operation: Operation,
    bodies: BodyReader | FormReader,
    answerer: Answerer,
) -> None:
    takes_query = "query" in inspect.signature(operation.handler).parameters

    async def endpoint(http: Request) -> Response:
        request: RequestContext = http.scope["context"]
        operation.guard(request)
        if operation.body:
            request.receive(await bodies.read(http, request))
            return await _while_connected(http, _respond(request, dialect, operation, answerer))
        query = [dict(http.query_params)] if takes_query else []
        answer = await answerer(request, dialect, operation, [*http.path_params.values(), *query])
        if operation.text_type:
            return Response(answer, media_type=operation.text_type)
        response = (
            _content(answer, request) if isinstance(answer, Content) else JSONResponse(answer)
        )
        response.headers.update(_headers(request))
        return response

    methods = [operation.method, *["HEAD"] * operation.takes_head]
    router.add_api_route(operation.path, endpoint, methods=methods)


async def _while_connected(http: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel `work` if the client goes away. The body must have been read."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(http.receive())  # Only a disconnect can follow the body.
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        raise ClientDisconnect
    finally:
        working.cancel()
        leaving.cancel()


async def _respond(
    request: RequestContext, dialect: Dialect, operation: Operation, answerer: Answerer
) -> Response:
    working: asyncio.Task[Answer] = asyncio.create_task(answerer(request, dialect, operation, ()))
    request.cleanup.callback(working.cancel)
    framing = operation.framing
    # Again and again, since a large body may not even be parsed by the first time.
    while not (await asyncio.wait([working], timeout=request.settings.keep_alive_time))[0]:
        if framing and request.wants_stream and framing.has_keep_alives:
            return _Frames(request, working, dialect, framing).response(is_late=True)
    if isinstance(answer := await working, dict | list):
        # Encoded off the loop: with logprobs, a reply can take many megabytes.
        response = Response(await request.off_loop(to_json, answer), media_type="application/json")
    elif isinstance(answer, Content):
        response = _content(answer, request)
    else:
        assert framing
        response = _Frames(request, working, dialect, framing).response(is_late=False)
    response.headers.update(_headers(request))
    return response


def _content(content: Content, request: RequestContext) -> Response:
    if isinstance(body := content.body, bytes):
        return Response(body, media_type=content.media_type)

    return _Breakable(_stream(body, Framing(media_type=content.media_type), request), request)


class _Breakable(Response):
    """A stream that has no way to tell of a failure but to end with the connection broken."""

    def __init__(self, stream: Response, request: RequestContext) -> None:
        self._stream, self._record, self.raw_headers = stream, request.record, stream.raw_headers
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._stream(scope, receive, send)
        except* (EngineError, RequestError) as failures:
            self._record.error = as_request_error(failures.exceptions[0])


def _headers(request: RequestContext) -> dict[str, str]:
    names = ", ".join(request.ignored)
    if len(names) > _HEADER_CHARACTERS:  # Proxies refuse long headers. The log has the rest.
        names = names[:_HEADER_CHARACTERS].rsplit(", ", 1)[0] + ", ..."
    headers = {IGNORED_FIELDS_HEADER: names} if names else {}
    if request.dropped_messages is not None:
        headers[DROPPED_MESSAGES_HEADER] = str(request.dropped_messages)
    return headers


class _Frames:
    """A stream that is slow to begin has its headers as comments, and a refusal as an event."""

    def __init__(
        self,
        request: RequestContext,
        working: Awaitable[Answer],
        dialect: Dialect,
        framing: Framing,
    ) -> None:
        self._request, self._working, self._dialect = request, working, dialect
        self._framing = framing
        self._last: Json | None = None

    def response(self, *, is_late: bool) -> Response:
        ping = self._ping if self._framing.ping else None
        return _stream(self._frames(is_late), self._framing, self._request, ping)

    def _ping(self) -> bytes:
        assert self._framing.ping
        return self._framing.frame(self._framing.ping(self._request.record.model, self._last))

    async def _frames(self, is_late: bool) -> AsyncIterator[bytes]:
        request, framing, count = self._request, self._framing, 0
        try:
            events = await self._working
            assert isinstance(events, AsyncIterator)
            for frame in self._late_headers() if is_late else ():
                yield frame
            async for self._last in events:
                yield framing.frame(self._last)
                count += 1
        except Exception as failure:
            if not isinstance(failure, EngineError | RequestError):
                logger.exception("A stream failed")
            request.record.error = error = self._dialect.explain(failure)
            own = framing.failure and framing.failure(error, count)
            yield framing.frame(own or self._dialect.error_body(error, request.record.id))
        else:
            yield framing.closing

    def _late_headers(self) -> Iterator[bytes]:
        """Where there are no comments, a keep-alive has them."""
        framing, headers = self._framing, _headers(self._request)
        if framing.has_comments:
            yield from (f": {name}: {value}\n\n".encode() for name, value in headers.items())
        elif framing.ping and headers:
            yield framing.frame(framing.ping(self._request.record.model, None) | headers)


def _stream(
    frames: AsyncIterator[bytes],
    framing: Framing,
    request: RequestContext,
    ping: Callable[[], Any] | None = None,
) -> Response:
    """For lines too: unlike starlette's own, it notices a client that leaves between two frames."""
    return EventSourceResponse(
        frames,
        media_type=framing.media_type,
        sep="\n",
        ping=request.settings.keep_alive_time if framing.has_keep_alives else 0,
        ping_message_factory=ping,
    )
