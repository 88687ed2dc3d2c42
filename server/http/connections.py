"""Keeps connections that say nothing from using up the server."""

import asyncio
import errno
import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from engines.system import sockets

logger = logging.getLogger("tokenmill")

_WARNING_SECONDS = 60
_KEY = "connection"


class Connections:
    """An app, and the protocol for uvicorn to serve it with.

    uvicorn has no timeout for headers or for a stalled reader, and waits for uploads as it stops.
    """

    def __init__(self, app: ASGIApp, stall_seconds: float) -> None:
        self._app, self._seconds = app, stall_seconds
        self._uploading: set[_Connection] = set()
        self._is_closing = False

    def protocol(self, app_state: dict[str, Any], **options: Any) -> asyncio.Protocol:
        """Each request's scope has a copy of the state, and finds its connection there."""
        state = dict(app_state)
        connection = _Connection(H11Protocol(app_state=state, **options), self._seconds)
        state[_KEY] = connection
        return connection

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: _Connection = scope["state"].pop(_KEY)
        has_more = True

        async def receive_noted() -> Message:
            nonlocal has_more
            if not has_more:
                return await receive()
            if self._is_closing:  # What has arrived already is received before that runs.
                asyncio.get_running_loop().call_soon(self.drop_uploads)
            self._uploading.add(connection)
            try:
                message = await receive()
            finally:
                self._uploading.discard(connection)
            has_more = message.get("more_body", False)
            return message

        async def send_if_open(message: Message) -> None:
            if connection.transport.is_closing():
                await asyncio.sleep(0)  # So uvicorn learns of it: asyncio logs each vain write.
            await send(message)

        with connection.serving():
            await self._app(scope, receive_noted, send_if_open)

    def drop_uploads(self) -> None:
        """From now on: the server is stopping, so they would end in a refusal anyway."""
        self._is_closing = True
        for connection in self._uploading:
            connection.transport.close()


class _Connection(asyncio.Protocol):
    """Passes every event on to `http`, and keeps the time."""

    def __init__(self, http: asyncio.Protocol, seconds: float) -> None:
        self._http, self._seconds = http, seconds
        self._later = asyncio.get_running_loop().call_later
        self._stall: asyncio.TimerHandle | None = None
        self._requests = 0  # The next can begin while the last one cleans up.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._silence = self._later(self._seconds, transport.close)
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._http.data_received(data)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in filter(None, (self._silence, self._stall)):
            timer.cancel()
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()
        if not sockets.DROPS_STALLED_READERS:
            self._await_reading(math.inf)

    def resume_writing(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._http.resume_writing()

    @contextmanager
    def serving(self) -> Iterator[None]:
        self._silence.cancel()
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            if not (self._requests or self.transport.is_closing()):
                self._silence = self._later(self._seconds, self.transport.close)

    def _await_reading(self, unread_before: float) -> None:
        if (unread := self.transport.get_write_buffer_size()) < unread_before:
            self._stall = self._later(self._seconds, self._await_reading, unread)
        else:
            self.transport.abort()


def allow_many_connections(loop: asyncio.AbstractEventLoop) -> None:
    """If they run out all the same, asyncio would log a traceback for each attempt to accept."""
    sockets.allow_many_files()
    next_warning = 0.0

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        nonlocal next_warning
        if sockets.is_hang_up(context.get("exception")):
            return
        if getattr(context.get("exception"), "errno", None) != errno.EMFILE:
            loop.default_exception_handler(context)
        elif time.monotonic() > next_warning:
            next_warning = time.monotonic() + _WARNING_SECONDS
            logger.warning("New connections must wait: too many are open. Raise ulimit -n.")

    loop.set_exception_handler(handle)
