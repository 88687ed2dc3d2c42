"""Noticing that a client has gone, and streaming events to it."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from fastapi import Request, Response
from sse_starlette import EventSourceResponse
from starlette.requests import ClientDisconnect

from engines.errors import EngineError
from server.config.schema import Settings
from server.http.errors import ApiError, as_api_error
from server.http.records import CURRENT
from server.http.wire import Json

logger = logging.getLogger("tokenmill")

T = TypeVar("T")


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel `work` if the client goes away. The body must have been read."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())  # Only a disconnect can follow the body.
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        raise ClientDisconnect
    finally:
        working.cancel()
        leaving.cancel()


def event_stream(events: AsyncIterator[Json], settings: Settings) -> Response:
    """Ends with [DONE] or, after a fault, with an error event."""

    async def encoded() -> AsyncIterator[str | Json]:
        try:
            async for event in events:
                yield _ascii_json(event)
        except Exception as error:
            yield error_chunk(_reported(error))
        else:
            yield "[DONE]"

    return EventSourceResponse(encoded(), sep="\n", ping=settings.keep_alive_time)


def named(event: Json) -> Json:
    return {"event": event["type"], "data": _ascii_json(event)}


def error_chunk(error: ApiError) -> Json:
    return {"data": _ascii_json(error.body())}


def typed_event_stream(
    events: AsyncIterator[Json], failure: Callable[[ApiError], Iterable[Json]], settings: Settings
) -> Response:
    """Each event is named after its type. `failure` gives the last ones, after a fault."""

    async def encoded() -> AsyncIterator[Json]:
        try:
            async for event in events:
                yield named(event)
        except Exception as error:
            for event in failure(_reported(error)):
                yield named(event)

    return EventSourceResponse(encoded(), sep="\n", ping=settings.keep_alive_time)


def waiting_event_stream(
    stream: Awaitable[Response], refusal: Callable[[ApiError], Json], settings: Settings
) -> Response:
    """For a stream that is slow to begin. Its headers come as comments, a refusal as an event."""

    async def relayed() -> AsyncIterator[Any]:
        try:
            begun = await stream
        except Exception as error:
            yield refusal(_reported(error))
            return
        assert isinstance(begun, EventSourceResponse)
        for name, value in begun.headers.items():
            if name.startswith("x-tokenmill-"):
                yield {"comment": f"{name}: {value}"}
        async for event in begun.body_iterator:
            yield event

    return EventSourceResponse(relayed(), sep="\n", ping=settings.keep_alive_time)


async def event_stream_once_begun(events: AsyncIterator[Json], settings: Settings) -> Response:
    """Waits for the first event, so that a failure before it gets its own status."""
    first = await anext(events)

    async def from_the_start() -> AsyncIterator[dict[str, Any]]:
        yield first
        async for event in events:
            yield event

    return event_stream(from_the_start(), settings)


def _reported(error: Exception) -> ApiError:
    if not isinstance(error, EngineError | ApiError):
        logger.exception("A stream failed")
    reported = as_api_error(error)
    CURRENT.get().late_status = reported.status
    return reported


def _ascii_json(event: dict[str, Any]) -> str:
    # Some clients split lines at U+0085 and U+2028 too, so those must not appear raw.
    return json.dumps(event, separators=(",", ":"), ensure_ascii=True)
