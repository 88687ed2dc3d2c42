"""Which instances are in memory: makes room, loads and unloads."""

import asyncio
import logging
import math
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from engines.errors import InsufficientMemoryError, ModelBusyError, UnsupportedModelError
from engines.files.progress import Progress
from engines.loading.choice import Choice
from engines.loading.failures import explained
from engines.loading.model import open_model, prepare_model
from engines.loading.plan import Opener
from engines.loading.sizing import Sizing
from engines.memory import Memory
from engines.options import ModelSpec
from engines.registry.background import in_background
from engines.registry.entry import Instance
from engines.registry.texts import Texts

logger = logging.getLogger("tokenmill")

# A client can have its whole reply a moment before its request lets go of the model.
_GRACE_SECONDS = 1.0


class Residents:
    """It outlasts any change of what is served."""

    def __init__(self, memory: Memory) -> None:
        self.texts = Texts(memory)
        self.is_closing = False
        """Then new requests are refused."""
        self.is_preloading = False
        """Then a failure ends the server, which says why itself."""
        self._memory = memory
        self._known = WeakValueDictionary[str, Instance]()
        self._loading: set[Instance] = set()
        self._sizings: dict[Instance, Sizing] = {}
        # One change at a time, so that each sees the memory that the last one left.
        self._turn = asyncio.Lock()
        self._went_idle = asyncio.Event()
        self._expiries: set[asyncio.Task[None]] = set()

    @property
    def active(self) -> list[Instance]:
        """Loaded or loading, retired or not."""
        instances = dict.fromkeys([*self._sizings, *self._loading])
        return [own for own in instances if own.state != "unloaded"]

    def instance_for(self, spec: ModelSpec) -> Instance:
        known = self._known.get(spec.load_key)
        if not known or known.is_outdated:
            known = self._known[spec.load_key] = Instance(spec)
        return known

    def start_load(self, instance: Instance) -> asyncio.Task[None]:
        if not instance.load:
            self._loading.add(instance)
            instance.load = asyncio.create_task(self._load(instance))
            instance.load.add_done_callback(self._log_failure)
        return instance.load

    async def unload(self, instance: Instance) -> None:
        await self._wait_briefly(lambda: not instance.busy)
        if not instance.busy:
            async with self._turn:
                if not instance.busy:
                    return await self._unload(instance, "as asked")
        raise ModelBusyError(instance.spec.name)

    async def close(self) -> None:
        """End all requests, loading or generating, with an error."""
        self.is_closing = True
        for instance in self.active:
            if instance.load:
                instance.load.cancel()
            if instance.model:
                await in_background(instance.model.close)

    def note_use(self, instance: Instance) -> None:
        """Call it whenever a request or a load lets go of a model."""
        instance.last_used = asyncio.get_running_loop().time()
        self.set_timer(instance)

    def set_timer(self, instance: Instance) -> None:
        """Call it whenever its idle time changes."""
        self._went_idle.set()
        if instance.idle_timer:
            instance.idle_timer.cancel()
        if instance.model and instance.idle_time < math.inf:
            loop, due = asyncio.get_running_loop(), instance.last_used + instance.idle_time
            instance.idle_timer = loop.call_at(due, self._expire, instance, due)

    def _expire(self, instance: Instance, due: float) -> None:
        async def unload_if_still_due() -> None:
            async with self._turn:
                if instance.last_used + instance.idle_time <= due and not instance.busy:
                    idle = f"after {instance.idle_time:g} s idle"
                    retired = "which is no longer served in that form"
                    await self._unload(instance, retired if instance.is_retired else idle)

        task = asyncio.create_task(unload_if_still_due())
        self._expiries.add(task)
        task.add_done_callback(self._expiries.discard)

    def _log_failure(self, load: asyncio.Task[None]) -> None:
        if not load.cancelled() and (error := load.exception()) and not self.is_preloading:
            logger.warning("%s", error)

    async def _load(self, instance: Instance) -> None:
        spec, started = instance.spec, time.perf_counter()
        logger.info("Loading %s", spec.name)
        try:
            with explained(spec.name):
                await self._try_engines(instance, spec)
            self.texts.forget(instance)
            logger.info("%s is ready (%.1f s)", spec.name, time.perf_counter() - started)
        finally:  # After a failure, the next request tries again.
            instance.load, instance.progress, instance.listeners = None, None, []
            self._loading.discard(instance)
            self.note_use(instance)

    async def _try_engines(self, instance: Instance, spec: ModelSpec) -> None:
        """An engine may find out only from the weights that it cannot run a model."""
        loop = asyncio.get_running_loop()

        def report(progress: Progress) -> None:
            loop.call_soon_threadsafe(instance.publish, progress)

        refused: dict[str, str] = {}
        while not instance.model:
            instance.choice, opener = await in_background(
                prepare_model, spec, self._memory, report, refused
            )
            try:
                await self._open(instance, instance.choice, opener)
            except UnsupportedModelError as error:
                refused[instance.choice.engine] = str(error)

    async def _open(self, instance: Instance, choice: Choice, opener: Opener) -> None:
        sizing, size = choice.sizing, choice.sizing.plan.weight_bytes
        deadline = time.monotonic() + (instance.spec.max_queue_time or math.inf)

        def must_wait() -> bool:
            """A change of settings is to fail no request, and what it has retired soon ends."""
            is_due = instance.is_retired or any(o.is_retired and o.busy for o in self._sizings)
            is_short = is_due and self._shortfall(choice) and not choice.shortfall()
            return bool(is_short) and time.monotonic() < deadline

        while True:
            while must_wait():
                await self._wait_briefly(lambda: not must_wait())
            async with self._turn:
                if not await self._make_room(choice, must_wait):
                    continue
                sizing.pool.hold(sizing.footprint)
                instance.publish(Progress("loading", None, 0, size))
                try:
                    instance.model = await in_background(open_model, choice, opener)
                except Exception as error:
                    traceback.clear_frames(error.__traceback__)  # They hold the weights.
                    await self._free(sizing)
                    raise
                self._sizings[instance] = sizing
                return instance.publish(Progress("loading", None, size, size))

    async def _make_room(self, choice: Choice, must_wait: Callable[[], bool]) -> bool:
        """Unloads nothing unless that would be enough. False if it must wait."""
        pool = choice.sizing.pool
        while True:
            await self._wait_briefly(lambda: not self._shortfall(choice))
            if must_wait():
                return False
            if shortfall := self._shortfall(choice):
                raise shortfall
            idle = [own for own, s in self._sizings.items() if s.pool is pool and not own.busy]
            if not idle or pool.fits(choice.sizing.footprint, *pool.held):
                return True
            oldest = min(idle, key=lambda own: (not own.is_retired, own.last_used))
            await self._unload(oldest, f"to make room for {choice.spec.name}")

    def _shortfall(self, choice: Choice) -> InsufficientMemoryError | None:
        pool = choice.sizing.pool
        serving = {o: s.footprint for o, s in self._sizings.items() if s.pool is pool and o.busy}
        shortfall = choice.shortfall(serving.values())
        if shortfall and serving:
            names = ", ".join(instance.spec.name for instance in serving)
            return InsufficientMemoryError(f"{shortfall}. In use, and so not unloaded: {names}")
        return shortfall

    async def _wait_briefly(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                while not condition():
                    self._went_idle.clear()
                    await self._went_idle.wait()

    async def _unload(self, instance: Instance, why: str) -> None:
        if instance.model:
            closing = in_background(instance.model.close)
            instance.model = instance.asked_idle_time = None
            await closing
            await self._free(self._sizings.pop(instance))
            instance.is_retired = False  # A later edit may need it again.
            logger.info("Unloaded %s, %s", instance.spec.name, why)

    async def _free(self, sizing: Sizing) -> None:
        await in_background(sizing.plan.memory.reclaim)
        sizing.pool.release(sizing.footprint)
