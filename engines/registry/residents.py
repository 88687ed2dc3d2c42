"""Which models are in memory: makes room, opens and unloads."""

import asyncio
import logging
import math
import traceback
from collections.abc import Callable
from contextlib import suppress

from engines.errors import InsufficientMemoryError, ModelBusyError
from engines.files.progress import Progress
from engines.loading.choice import Choice
from engines.loading.model import open_model
from engines.loading.plan import Opener
from engines.loading.sizing import Sizing
from engines.registry.background import in_background
from engines.registry.entry import Entry

logger = logging.getLogger("tokenmill")


# A client can have its whole reply a moment before its request lets go of the model.
_GRACE_SECONDS = 1.0


class Residents:
    def __init__(self) -> None:
        self._sizings: dict[Entry, Sizing] = {}
        # One change at a time, so that each sees the memory that the last one left.
        self._turn = asyncio.Lock()
        self._went_idle = asyncio.Event()
        self._expiries: set[asyncio.Task[None]] = set()

    async def open(self, entry: Entry, choice: Choice, opener: Opener) -> None:
        sizing, size = choice.sizing, choice.sizing.plan.weight_bytes
        async with self._turn:
            await self._make_room(choice)
            sizing.pool.hold(sizing.footprint)
            entry.publish(Progress("loading", None, 0, size))
            try:
                entry.model = await in_background(open_model, choice, opener)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # They hold the weights.
                await self._free(sizing)
                raise
            self._sizings[entry] = sizing
            entry.publish(Progress("loading", None, size, size))

    async def unload(self, entry: Entry) -> None:
        await self._wait_briefly(lambda: not entry.busy)
        if not entry.busy:
            async with self._turn:
                if not entry.busy:
                    return await self._unload(entry, "as asked")
        raise ModelBusyError(entry.spec.name)

    def note_use(self, entry: Entry) -> None:
        """Call it whenever a request or a load lets go of a model."""
        loop = asyncio.get_running_loop()
        entry.last_used = loop.time()
        self._went_idle.set()
        if entry.idle_timer:
            entry.idle_timer.cancel()
        if entry.model and (seconds := entry.idle_time) < math.inf:
            entry.idle_timer = loop.call_later(seconds, self._expire, entry, entry.last_used)

    def _expire(self, entry: Entry, last_used: float) -> None:
        async def unload_if_still_idle() -> None:
            async with self._turn:
                if entry.last_used == last_used and not entry.busy:
                    await self._unload(entry, f"after {entry.idle_time:g} s idle")

        task = asyncio.create_task(unload_if_still_idle())
        self._expiries.add(task)
        task.add_done_callback(self._expiries.discard)

    async def _make_room(self, choice: Choice) -> None:
        """Unloads nothing unless that would be enough."""
        pool = choice.sizing.pool
        while True:
            await self._wait_briefly(lambda: not self._shortfall(choice))
            if shortfall := self._shortfall(choice):
                raise shortfall
            idle = [e for e, s in self._sizings.items() if s.pool is pool and not e.busy]
            if not idle or pool.fits(choice.sizing.footprint, *pool.held):
                return
            oldest = min(idle, key=lambda entry: entry.last_used)
            await self._unload(oldest, f"to make room for {choice.spec.name}")

    def _shortfall(self, choice: Choice) -> InsufficientMemoryError | None:
        pool = choice.sizing.pool
        serving = {e: s.footprint for e, s in self._sizings.items() if s.pool is pool and e.busy}
        shortfall = choice.shortfall(serving.values())
        if shortfall and serving:
            names = ", ".join(entry.spec.name for entry in serving)
            return InsufficientMemoryError(f"{shortfall}. In use, and so not unloaded: {names}")
        return shortfall

    async def _wait_briefly(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while not condition():
                    self._went_idle.clear()
                    await self._went_idle.wait()

    async def _unload(self, entry: Entry, why: str) -> None:
        if entry.model:
            closing = in_background(entry.model.close)
            entry.model = entry.asked_idle_time = None
            await closing
            await self._free(self._sizings.pop(entry))
            logger.info("Unloaded %s, %s", entry.spec.name, why)

    async def _free(self, sizing: Sizing) -> None:
        await in_background(sizing.plan.memory.reclaim)
        sizing.pool.release(sizing.footprint)
