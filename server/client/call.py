"""One request to an ASGI app on another thread's loop, with no socket between."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import httpx
from starlette.types import ASGIApp, Message

from server.client.errors import RefusedError

logger = logging.getLogger("tokenmill")

T = TypeVar("T")

_WAKE_SECONDS = 0.2  # On Windows, Ctrl-C ends no wait.


def take(queue: SimpleQueue[T]) -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_WAKE_SECONDS)


def closed_error() -> RefusedError:
    return RefusedError("The model is closed. Load it again.", "closed")


def exiting_error() -> RefusedError:
    """From then on, Python's thread pools take no work."""
    problem = "Python is exiting, since the main thread has ended."
    return RefusedError(f"{problem} Join the threads that use a model before that.", "closed")


class Call(httpx.SyncByteStream):
    """httpx's own ASGI transport is for the loop's thread only, and holds a stream to its end."""

    def __init__(self, loop: asyncio.AbstractEventLoop, method: str, path: str, body: bytes):
        self._loop, self._method, self._path = loop, method, path
        self._unread: list[Message] = [{"type": "http.request", "body": body}]
        self._sent = SimpleQueue[Message | None]()
        self._hung_up = asyncio.Event()

    async def run(self, app: ASGIApp, on_end: Callable[["Call"], object] | None) -> None:
        scope = {
            "type": "http",
            "method": self._method,
            "path": self._path,
            "query_string": b"",
            "headers": [(b"host", b"localhost")],
        }
        try:
            await app(scope, self._receive, self._send)
        except Exception:  # The app has answered with a 500 that points here.
            if threading.main_thread().is_alive():
                logger.exception("A request failed")
        finally:
            self._sent.put(None)
            if on_end:
                on_end(self)

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._hung_up.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        self._sent.put(message)

    def response(self) -> httpx.Response:
        """Waits for the headers."""
        try:
            head = self._next()
        except BaseException:
            self.close()
            raise
        if head["status"] == 500 and not threading.main_thread().is_alive():
            raise exiting_error()
        return httpx.Response(head["status"], headers=head["headers"], stream=self)

    def __iter__(self) -> Iterator[bytes]:
        while True:
            message = self._next()
            yield message.get("body", b"")
            if not message.get("more_body"):
                return

    def _next(self) -> Message:
        if message := take(self._sent):
            return message
        raise closed_error()

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop has closed, and all its requests with it.
            self._loop.call_soon_threadsafe(self._hung_up.set)
