"""Reads requests' bodies, within limits on each and on all that are held at once."""

import asyncio
import gc
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from fastapi import Request

from engines.errors import RequestError
from engines.system.memory import trim_heap
from engines.system.threads import SharedThreads
from server.config.schema import Settings

_LARGE_BYTES, _HUGE_BYTES = 2**18, 2**20
_LARGEST_AT_ONCE = 32
_SHORT_TURN_SECONDS = 0.0005
_FOR_LARGE = SharedThreads(1, "large")

T = TypeVar("T")


class _Yielding(Executor):
    """Keeps streams going: each of their tokens waits for the GIL many times."""

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        return _FOR_LARGE.submit(self._run, partial(work, *arguments, **options))

    @staticmethod
    def _run(work: Callable[[], T]) -> T:
        turn = sys.getswitchinterval()
        sys.setswitchinterval(_SHORT_TURN_SECONDS)
        gc.disable()  # A growing heap sets off full collections, which stop every thread.
        try:
            return work()
        finally:
            gc.freeze()  # With the next line: what it built counts as old, and sets off none now.
            gc.unfreeze()
            gc.enable()
            sys.setswitchinterval(turn)


class Bodies:
    def __init__(self, settings: Settings, *, is_embedded: bool) -> None:
        """An embedded app is in another's program, and leaves its interpreter's settings alone."""
        self._for_large = _FOR_LARGE if is_embedded else _Yielding()
        self._largest, self._seconds = settings.max_body_size, settings.max_stall_time
        self._held = 0

    async def read(self, request: Request, cleanup: AsyncExitStack) -> bytes:
        """Whatever its content type: `curl -d` calls JSON a form."""
        body, stated = bytearray(), int(request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(self._seconds):
                async for chunk in request.stream():
                    body += chunk
                    self._held += len(chunk)
                    self._check(max(stated, len(body)))
        except TimeoutError:
            message = f"The body did not arrive within {self._seconds:g} s. Send it again."
            raise RequestError("request_timeout", message) from None
        finally:
            cleanup.callback(self._release, len(body))
        return bytes(body)

    def workers_for(self, size: int) -> Executor | None:
        """Large bodies queue apart: each takes seconds and much memory, and would delay others."""
        return self._for_large if size > _LARGE_BYTES else None

    def _release(self, size: int) -> None:
        self._held -= size
        if size > _HUGE_BYTES:  # After any work on it that is still running.
            _FOR_LARGE.submit(trim_heap)

    def _check(self, size: int) -> None:
        if size > self._largest:
            message = (
                f"The body is over the limit of {self._largest:d} bytes. "
                "Send less, such as smaller images, or raise max_body_size in the server's config."
            )
            raise RequestError("request_too_large", message)
        if size > _LARGE_BYTES and self._held > _LARGEST_AT_ONCE * self._largest:
            message = "The server holds too many large requests. Try again soon."
            raise RequestError("overloaded", message)
