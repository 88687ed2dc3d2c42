import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from engines.errors import EngineError
from engines.types import Delta, Watcher


class DeltaStream:
    """Carries a request's deltas from the engine thread to the event loop that submitted it."""

    def __init__(self, choices: int, watcher: Watcher | None, *, may_wait: bool) -> None:
        self.watcher = watcher
        self.waiting_since: float | None = None if may_wait else time.monotonic()
        """None once any of its choices has run, or if it may wait for any time."""
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Delta | EngineError] = asyncio.Queue()
        self._unfinished = choices
        self.closed = False

    async def __aiter__(self) -> AsyncIterator[Delta]:
        while self._unfinished:
            item = await self._queue.get()
            if isinstance(item, EngineError):
                raise item
            self._unfinished -= item.finish is not None
            yield item

    def close(self) -> None:
        """Stop listening. The engine drops the request at its next step."""
        self.closed = True

    def put(self, item: Delta | EngineError) -> None:
        """Callable from any thread. An error ends every choice."""
        if isinstance(item, EngineError):
            self.close()
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, item)
