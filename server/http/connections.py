"""Keeps connections that say nothing from using up the server."""

import asyncio
import errno
import logging
import math
import time
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from engines.system import sockets

logger = logging.getLogger("tokenmill")

_WARNING_SECONDS = 60


def impatient_protocol(seconds: float) -> type[asyncio.Protocol]:
    """uvicorn's own waits for ever for a request's headers."""

    class Impatient(H11Protocol):
        _deadline: asyncio.TimerHandle | None = None
        _stall: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._await_request()

        def on_response_complete(self) -> None:
            self._await_request()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            for timer in filter(None, (self._deadline, self._stall)):
                timer.cancel()
            super().connection_lost(exc)

        def pause_writing(self) -> None:
            super().pause_writing()
            if not sockets.DROPS_STALLED_READERS:
                self._await_reading(math.inf)

        def resume_writing(self) -> None:
            if self._stall:
                self._stall.cancel()
            super().resume_writing()

        def _await_reading(self, unread_before: float) -> None:
            if (unread := self.transport.get_write_buffer_size()) < unread_before:
                self._stall = self.loop.call_later(seconds, self._await_reading, unread)
            else:
                self.transport.abort()

        def shutdown(self) -> None:
            if self.cycle and self.cycle.more_body:  # Its upload would end in a refusal anyway.
                self.transport.close()
            super().shutdown()

        def _await_request(self) -> None:
            if self._deadline:
                self._deadline.cancel()
            last = self.cycle

            def give_up() -> None:
                if self.cycle is last:
                    self.transport.close()

            self._deadline = self.loop.call_later(seconds, give_up)

    return Impatient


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
