"""The models that are served. Each loads on first use, once, however many ask."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from engines.audio.speaker import Speaker
from engines.errors import (
    EngineError,
    ModelBusyError,
    OverloadedError,
    ShuttingDownError,
    UnsupportedModelError,
)
from engines.files.progress import Progress
from engines.loading.choice import choose, tasks_of
from engines.loading.failures import explained
from engines.loading.model import Loaded, prepare_model
from engines.loading.sources import check_name, locate
from engines.memory import Memory
from engines.options import split_variant
from engines.prompts.text import ModelText
from engines.registry.background import in_background
from engines.registry.catalog import Catalog
from engines.registry.entry import Entry
from engines.registry.residents import Residents
from engines.registry.texts import Texts
from engines.types import Task

logger = logging.getLogger("tokenmill")


class Registry:
    def __init__(self, catalog: Catalog, memory: Memory) -> None:
        self._catalog = catalog
        self.memory = memory
        self._entries: dict[str, Entry] = {}
        self._residents = Residents()
        self._texts = Texts(memory)
        self.is_closing = False
        """Then new requests are refused."""
        self.is_preloading = False
        """Then a failure ends the server, which says why itself."""

    def check_names(self) -> None:
        """Raise if a listed model's source is plainly none. Needs no network."""
        for spec in self._catalog.listed:
            with explained(spec.name):
                check_name(spec.source)

    def entries(self) -> dict[str, Entry]:
        """By every name in the catalog, and then the variants that are loading or loaded."""
        named = {name: self.entry(name) for name in self._catalog.all()}
        active = {name: e for name, e in self._entries.items() if e.state != "unloaded"}
        return named | active | named

    def entry(self, name: str) -> Entry:
        known = self._entries.get(name)
        if known and known.state != "unloaded":  # Even if it has been removed since.
            return known
        spec = self._catalog.resolve(name)
        entry = self._entries.setdefault(spec.name, Entry(spec))
        if entry.state == "unloaded" and entry.spec != spec:  # Pulled again, in another way.
            entry.spec, entry.choice = spec, None
        base = self._base_of(entry)
        return base if base and entry.state == "unloaded" and entry.runs_as(base) else entry

    def serves(self, name: str) -> bool:
        """Other than through the alias for any name."""
        return bool(self._catalog.find(name))

    def is_stand_in(self, name: str) -> bool:
        """Whether it reaches a model only through the alias for any name."""
        return self.entry(name).spec.name != name and not self._catalog.find(name)

    def _base_of(self, entry: Entry) -> Entry | None:
        """For `name|dtype`, the entry of `name`, if that leaves its dtype open."""
        name, dtype = split_variant(entry.spec.name)
        known = self._catalog.all().get(name) if dtype else None
        if not (dtype and known and known.name == name):  # An alias may be the variant's own.
            return None
        base = self.entry(name)
        variant = replace(base.spec.variant(dtype), preload=entry.spec.preload)
        return base if base.spec.dtype == "auto" and variant == entry.spec else None

    async def _compare_with_base(self, name: str) -> None:
        """Finds out what `auto` comes to, so that `entry` can tell whether the two are one."""
        if base := self._base_of(entry := self.entry(name)):
            for own in (own for own in (base, entry) if not own.choice):
                with suppress(EngineError):  # Its own load says why.
                    await self._plan(own)

    async def check_source(self, name: str) -> None:
        """Raise if a model's source cannot be found. Fetches no weights."""
        spec = self.entry(name).spec
        with explained(spec.name):
            await in_background(locate, spec.source, spec.revision, spec.adapter)

    async def plan(self, name: str) -> None:
        """Work out how a model would run, and raise if it would not. Fetches no weights."""
        await self._plan(self.entry(name))

    async def _plan(self, entry: Entry) -> None:
        with explained(entry.spec.name):
            choice = await in_background(choose, entry.spec, self.memory)
            entry.choice = entry.choice or choice
            if shortfall := choice.shortfall():
                raise shortfall

    async def text(self, name: str | None) -> ModelText:
        """A model's tokenizer and templates, without its weights. None means the first model."""
        entry = self.entry(self._catalog.listed[0].name if name is None else name)
        if entry.model and not isinstance(entry.model, Speaker):
            return entry.model.text
        return await self._texts.get(entry)

    @asynccontextmanager
    async def lease(self, name: str, idle_time: float | None = None) -> AsyncIterator[Loaded]:
        """A model, loaded if need be. It stays loaded for as long as the lease lasts.

        `idle_time` stands in for the model's own, until it is unloaded or another is given.
        """
        await self._compare_with_base(name)
        while True:
            with self._using(name, idle_time) as entry:
                while not entry.model:
                    await _outcome(self._start_load(entry))
                if self.entry(name) is entry:  # Short of memory, a base comes to another dtype.
                    yield entry.model
                    return

    async def tasks(self, name: str) -> tuple[Task, ...]:
        """Fetches no weights."""
        entry = self.entry(name)
        if entry.choice:
            return entry.choice.tasks
        with explained(entry.spec.name):
            files = await in_background(locate, entry.spec.source, entry.spec.revision)
            return await in_background(tasks_of, files, entry.spec)

    async def first(self, task: Task) -> str:
        """Of the served models for a task. With none, the first of all, whose refusal says why."""
        async for name in self.names_for(task):
            return name
        return self._catalog.listed[0].name

    async def names_for(self, task: Task) -> AsyncIterator[str]:
        for name in dict.fromkeys(spec.name for spec in self._catalog.all().values()):
            with suppress(EngineError):
                if (await self.tasks(name))[0] == task:
                    yield name

    async def load(self, name: str) -> AsyncIterator[Progress]:
        """Load a model, or follow the load that is under way."""
        await self._compare_with_base(name)
        with self._using(name) as entry:
            if entry.model:
                return
            load = self._start_load(entry)
        updates = asyncio.Queue[Progress | None]()
        if entry.progress:
            updates.put_nowait(entry.progress)
        entry.listeners.append(updates)
        load.add_done_callback(lambda _: updates.put_nowait(None))
        while progress := await updates.get():
            yield progress
        await _outcome(load)

    async def unload(self, name: str) -> None:
        """It goes on if its caller leaves: half an unload would lose track of the memory."""
        await asyncio.shield(self._residents.unload(self._named(name)))

    async def unload_when_idle(self, name: str) -> None:
        if (entry := self._named(name)).state != "unloaded":
            entry.asked_idle_time = 0
        with suppress(ModelBusyError):  # Its last request then sets it off.
            await self.unload(name)

    def _named(self, name: str) -> Entry:
        """A mistyped name must not unload the model that answers to any."""
        if (entry := self.entry(name)).spec.name != name:
            self._catalog.resolve(name, or_any=False)
        return entry

    async def close(self) -> None:
        """End all requests, loading or generating, with an error."""
        self.is_closing = True
        for entry in list(self._entries.values()):
            if entry.load:
                entry.load.cancel()
            if entry.model:
                await in_background(entry.model.close)

    @contextmanager
    def _using(self, name: str, idle_time: float | None = None) -> Iterator[Entry]:
        entry = self.entry(name)
        if self.is_closing:
            raise ShuttingDownError
        if entry.leases >= entry.spec.max_sequences + entry.spec.max_queue_length:
            raise OverloadedError(
                f"{entry.spec.name} has {entry.leases} requests already, which fill its queue. "
                "Try again soon, or raise max_queue_length in the server's config."
            )
        entry.leases += 1
        if idle_time is not None:
            entry.asked_idle_time = idle_time
        try:
            yield entry
        finally:
            entry.leases -= 1
            self._residents.note_use(entry)

    def _start_load(self, entry: Entry) -> asyncio.Task[None]:
        if not entry.load:
            entry.load = asyncio.create_task(self._load(entry))
            entry.load.add_done_callback(self._log_failure)
        return entry.load

    def _log_failure(self, load: asyncio.Task[None]) -> None:
        if not load.cancelled() and (error := load.exception()) and not self.is_preloading:
            logger.warning("%s", error)

    async def _load(self, entry: Entry) -> None:
        spec, started = entry.spec, time.perf_counter()
        logger.info("Loading %s", spec.name)
        try:
            with explained(spec.name):
                await self._try_engines(entry)
            self._texts.forget(entry)
            logger.info("%s is ready (%.1f s)", spec.name, time.perf_counter() - started)
        finally:  # After a failure, the next request tries again.
            entry.load, entry.progress, entry.listeners = None, None, []
            self._residents.note_use(entry)

    async def _try_engines(self, entry: Entry) -> None:
        """An engine may find out only from the weights that it cannot run a model."""
        loop = asyncio.get_running_loop()

        def report(progress: Progress) -> None:
            loop.call_soon_threadsafe(entry.publish, progress)

        refused: dict[str, str] = {}
        while not entry.model:
            entry.choice, opener = await in_background(
                prepare_model, entry.spec, self.memory, report, refused
            )
            try:
                await self._residents.open(entry, entry.choice, opener)
            except UnsupportedModelError as error:
                refused[entry.choice.engine] = str(error)


async def _outcome(load: asyncio.Task[None]) -> None:
    await asyncio.wait([load])  # Unlike `await load`, a caller that leaves cancels nothing.
    if load.cancelled():
        raise ShuttingDownError
    load.result()
