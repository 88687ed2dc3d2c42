"""Noticing that a client has gone, and streaming events to it."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import ClientDisconnect

from engines.errors import EngineError, RequestError
from server.config.schema import Settings
from server.http.errors import as_request_error, status_of
from server.http.records import CURRENT
from server.http.wire import Json

logger = logging.getLogger("tokenmill")

T = TypeVar("T")

_SERVER_SENT = "text/event-stream"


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


def ascii_json(event: Json) -> str:
    # Some clients split lines at U+0085 and U+2028 too, so those must not appear raw.
    return json.dumps(event, separators=(",", ":"), ensure_ascii=True)


def as_data(event: Json) -> bytes:
    return f"data: {ascii_json(event)}\n\n".encode()


def as_named(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + as_data(event)


def as_line(event: Json) -> bytes:
    return f"{ascii_json(event)}\n".encode()


@dataclass(frozen=True)
class Framing:
    """How a route's events go over the wire."""

    frame: Callable[[Json], bytes] = as_data
    media_type: str = _SERVER_SENT
    closing: bytes = b""
    """After the last event of a good stream."""
    ping: Json | None = None
    """In place of a keep-alive comment."""
    failure: Callable[[RequestError], Json] | None = None
    """The event for a fault, where that is not the dialect's body for it."""

    @property
    def has_comments(self) -> bool:
        """Without them, a stream has nothing to send while it waits."""
        return self.media_type == _SERVER_SENT


Failure = Callable[[RequestError], Iterable[Json]]
"""A stream's last events, after a fault."""


def event_stream(
    events: AsyncIterator[Json], failure: Failure, framing: Framing, settings: Settings
) -> Response:
    async def framed() -> AsyncIterator[bytes]:
        try:
            async for event in events:
                yield framing.frame(event)
        except Exception as error:
            yield b"".join(map(framing.frame, failure(_reported(error))))
        else:
            yield framing.closing

    return _response(framed(), framing, settings)


def waiting_event_stream(
    stream: Awaitable[Response], failure: Failure, framing: Framing, settings: Settings
) -> Response:
    """For a stream that is slow to begin. Its headers come as comments, a refusal as an event."""

    async def relayed() -> AsyncIterator[Any]:
        try:
            begun = await stream
        except Exception as error:
            yield b"".join(map(framing.frame, failure(_reported(error))))
            return
        assert isinstance(begun, EventSourceResponse)
        for name, value in begun.headers.items():
            if name.startswith("x-tokenmill-"):
                yield {"comment": f"{name}: {value}"}
        async for event in begun.body_iterator:
            yield event

    return _response(relayed(), framing, settings)


def _response(frames: AsyncIterator[Any], framing: Framing, settings: Settings) -> Response:
    """For lines too: unlike starlette's own, it notices a client that leaves between two frames."""
    ping = framing.ping and ServerSentEvent(
        ascii_json(framing.ping), event=framing.ping["type"], sep="\n"
    )
    return EventSourceResponse(
        frames,
        media_type=framing.media_type,
        sep="\n",
        ping=settings.keep_alive_time if framing.has_comments else 0,
        ping_message_factory=(lambda: ping) if ping else None,
    )


async def once_begun(events: AsyncIterator[T]) -> AsyncIterator[T]:
    """Waits for the first event, so that a failure before it gets its own status."""
    first = await anext(events)

    async def from_the_start() -> AsyncIterator[T]:
        yield first
        async for event in events:
            yield event

    return from_the_start()


def _reported(error: Exception) -> RequestError:
    if not isinstance(error, EngineError | RequestError):
        logger.exception("A stream failed")
    reported = as_request_error(error)
    record = CURRENT.get()
    record.late_status, record.error = status_of(reported), reported
    return reported
