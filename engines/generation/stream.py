import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from engines.errors import EngineError
from engines.generation.activity import PromptProgress
from engines.types import Delta, Watcher

Item = Delta | PromptProgress | EngineError


class DeltaStream:
    """Carries a request's deltas from the engine thread to the event loop that submitted it."""

    def __init__(self, choices: int, watcher: Watcher | None, *, may_wait: bool) -> None:
        self.watcher = watcher
        self.waiting_since: float | None = None if may_wait else time.monotonic()
        """None once any of its choices has run, or if it may wait for any time."""
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Item] = asyncio.Queue()
        self.furthest = -1
        """How much of the prompt any choice is known to have read."""
        self._unfinished = choices
        self.closed = False

    def __aiter__(self) -> AsyncIterator[Delta]:
        return (item async for item in self.with_progress() if isinstance(item, Delta))

    async def with_progress(self) -> AsyncIterator[Delta | PromptProgress]:
        while self._unfinished:
            item = await self._queue.get()
            if isinstance(item, EngineError):
                raise item
            self._unfinished -= isinstance(item, Delta) and item.finish is not None
            yield item

    def close(self) -> None:
        """Stop listening. The engine drops the request at its next step."""
        self.closed = True

    def put(self, item: Item) -> None:
        """Callable from any thread. An error ends every choice."""
        self.put_each([(self, item)])

    @staticmethod
    def put_each(items: Iterable["Addressed"]) -> None:
        """Wakes each event loop once."""
        by_loop: dict[asyncio.AbstractEventLoop, list[Addressed]] = {}
        for stream, item in items:
            if isinstance(item, EngineError):
                stream.close()
            by_loop.setdefault(stream._loop, []).append((stream, item))
        for loop, own in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
                loop.call_soon_threadsafe(DeltaStream._receive, own)

    @staticmethod
    def _receive(items: Iterable["Addressed"]) -> None:
        for stream, item in items:
            stream._queue.put_nowait(item)


Addressed = tuple[DeltaStream, Item]
