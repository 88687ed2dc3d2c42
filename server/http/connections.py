"""Keeps connections that say nothing from using up the server."""

import asyncio
import errno
import logging
import resource
import time
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

logger = logging.getLogger("tokenmill")

_WARNING_SECONDS = 60


def impatient_protocol(seconds: float) -> type[asyncio.Protocol]:
    """uvicorn's own waits for ever for a request's headers."""

    class Impatient(H11Protocol):
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._await_request()

        def on_response_complete(self) -> None:
            self._await_request()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            if self._deadline:
                self._deadline.cancel()
            super().connection_lost(exc)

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
    with suppress(ValueError, OSError):  # macOS takes less than the limit that it states.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    next_warning = 0.0

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        nonlocal next_warning
        if getattr(context.get("exception"), "errno", None) != errno.EMFILE:
            loop.default_exception_handler(context)
        elif time.monotonic() > next_warning:
            next_warning = time.monotonic() + _WARNING_SECONDS
            logger.warning("New connections must wait: too many are open. Raise ulimit -n.")

    loop.set_exception_handler(handle)
