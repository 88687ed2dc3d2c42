"""The models that are served. Each loads on first use, once, however many ask."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from engines.audio.speaker import Speaker
from engines.errors import EngineError, ModelBusyError, OverloadedError, ShuttingDownError
from engines.files.progress import Progress
from engines.loading.choice import choose, tasks_of
from engines.loading.failures import explained
from engines.loading.model import Loaded, LoadedModel
from engines.loading.sources import check_name, locate
from engines.memory import Memory
from engines.options import ModelSpec, split_dtype
from engines.prompts.text import ModelText
from engines.registry.background import in_background
from engines.registry.catalog import Catalog
from engines.registry.entry import Entry, Instance
from engines.registry.residents import Residents
from engines.types import Task


class Registry:
    """A request keeps the one that it began with, whatever the config becomes."""

    def __init__(
        self, catalog: Catalog, memory: Memory, residents: Residents | None = None
    ) -> None:
        self.catalog, self.memory = catalog, memory
        self.residents = residents or Residents(memory)
        self._entries: dict[str, Entry] = {}

    def with_catalog(self, catalog: Catalog) -> "Registry":
        """Models that load as they did keep their instances."""
        registry = Registry(catalog, self.memory, self.residents)
        registry.entries()  # An instance that is only planned lives as long as an entry has it.
        return registry

    def check_names(self) -> None:
        """Raise if a listed model's source is plainly none. Needs no network."""
        for spec in self.catalog.listed:
            with explained(spec.name):
                check_name(spec.source)

    def entries(self) -> dict[str, Entry]:
        """By every name in the catalog, and then any `name|dtype` that is loading or loaded."""
        named = {name: self.entry(name) for name in self.catalog.all()}
        active = (self._entry_of(instance) for instance in self.residents.active)
        return named | {entry.spec.name: entry for entry in active if entry} | named

    def entry(self, name: str) -> Entry:
        spec = self.catalog.resolve(name)
        entry = self._entries.get(spec.name)
        if not entry or entry.spec != spec or entry.instance.is_outdated:
            entry = self._entries[spec.name] = Entry(spec, self.residents.instance_for(spec))
        base = self._base_of(entry)
        is_twin = base and entry.state == "unloaded" and entry.instance.runs_as(base.instance)
        return base if base and is_twin else entry

    def _entry_of(self, instance: Instance) -> Entry | None:
        """That of its last user, if that name still leads to it."""
        name = instance.spec.name
        entry = self.entry(name) if self.serves(name) else None
        return entry if entry and entry.instance is instance else None

    def settle(self) -> None:
        """Gives each instance its idle time, and retires those that this registry does not need."""
        for instance in self.residents.active:
            before = instance.idle_time
            specs = self._specs_on(instance)
            instance.is_retired = not specs
            instance.serve(specs)
            if instance.idle_time != before:
                self.residents.set_timer(instance)

    def _specs_on(self, instance: Instance) -> list[ModelSpec]:
        """Of the models here that it runs. Its last user comes first."""
        key, last = instance.spec.load_key, self._entry_of(instance)
        specs = [spec for spec in self.catalog.all().values() if spec.load_key == key]
        return [] if instance.is_outdated else [last.spec, *specs] if last else specs

    async def find_outdated(self) -> None:
        """After a pull, a source may have other files than those that were planned or loaded."""
        for instance in dict.fromkeys(entry.instance for entry in self.entries().values()):
            if choice := instance.choice:
                with suppress(EngineError), explained(instance.spec.name):
                    instance.is_outdated |= await in_background(choice.has_newer_files)

    def serves(self, name: str) -> bool:
        """Other than through the alias for any name."""
        return bool(self.catalog.find(name))

    def is_stand_in(self, name: str) -> bool:
        """Whether it reaches a model only through the alias for any name."""
        return self.entry(name).spec.name != name and not self.catalog.find(name)

    def _base_of(self, entry: Entry) -> Entry | None:
        """For `name|dtype`, the entry of `name`, if that leaves its dtype open."""
        name, dtype = split_dtype(entry.spec.name)
        known = self.catalog.all().get(name) if dtype else None
        if not (dtype and known and known.name == name):  # An alias may be the variant's own.
            return None
        base = self.entry(name)
        is_its_own = base.spec.with_dtype(dtype).answers_as(entry.spec)
        return base if base.spec.dtype == "auto" and is_its_own else None

    async def _compare_with_base(self, name: str) -> None:
        """Finds out what `auto` comes to, so that `entry` can tell whether the two are one."""
        if base := self._base_of(entry := self.entry(name)):
            for own in (own for own in (base, entry) if not own.choice):
                with suppress(EngineError):  # Its own load says why.
                    await self.plan(own)

    async def check_source(self, name: str) -> None:
        """Raise if a model's source cannot be found. Fetches no weights."""
        spec = self.entry(name).spec
        with explained(spec.name):
            await in_background(locate, spec.source, spec.revision, spec.adapter)

    async def plan(self, entry: Entry) -> None:
        """Work out how a model would run, and raise if it would not. Fetches no weights."""
        with explained(entry.spec.name):
            choice = await in_background(choose, entry.spec, self.memory)
            entry.instance.choice = entry.choice or choice
            if shortfall := choice.shortfall():
                raise shortfall

    async def text(self, name: str | None) -> ModelText:
        """A model's tokenizer and templates, without its weights. None means the first model."""
        entry = self.entry(self.catalog.listed[0].name if name is None else name)
        if (model := entry.instance.model) and not isinstance(model, Speaker):
            return model.text.served_as(entry.spec)
        return (await self.residents.texts.get(entry)).served_as(entry.spec)

    @asynccontextmanager
    async def lease(self, name: str, idle_time: float | None = None) -> AsyncIterator[Loaded]:
        """A model, loaded if need be. It stays loaded for as long as the lease lasts.

        `idle_time` stands in for the model's own, until it is unloaded or another is given.
        """
        await self._compare_with_base(name)
        while True:
            with self._using(entry := self.entry(name), idle_time) as instance:
                while not (model := instance.model):
                    await _outcome(self._start_load(instance))
                # Short of memory, a base comes to another dtype.
                if self.entry(name).instance is instance:
                    yield model.served_as(entry.spec) if isinstance(model, LoadedModel) else model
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
        return self.catalog.listed[0].name

    async def names_for(self, task: Task) -> AsyncIterator[str]:
        for name in dict.fromkeys(spec.name for spec in self.catalog.all().values()):
            with suppress(EngineError):
                if (await self.tasks(name))[0] == task:
                    yield name

    async def load(self, name: str) -> AsyncIterator[Progress]:
        """Load a model, or follow the load that is under way."""
        await self._compare_with_base(name)
        with self._using(self.entry(name)) as instance:
            if instance.model:
                return
            load = self._start_load(instance)
        updates = asyncio.Queue[Progress | None]()
        if instance.progress:
            updates.put_nowait(instance.progress)
        instance.listeners.append(updates)
        load.add_done_callback(lambda _: updates.put_nowait(None))
        while progress := await updates.get():
            yield progress
        await _outcome(load)

    async def unload(self, name: str) -> None:
        """It goes on if its caller leaves: half an unload would lose track of the memory."""
        await asyncio.shield(self.residents.unload(self._named(name)))

    async def unload_when_idle(self, name: str) -> None:
        if (instance := self._named(name)).state != "unloaded":
            instance.asked_idle_time = 0
        with suppress(ModelBusyError):  # Its last request then sets it off.
            await self.unload(name)

    def _named(self, name: str) -> Instance:
        """A mistyped name must not unload the model that answers to any."""
        if (entry := self.entry(name)).spec.name != name:
            self.catalog.resolve(name, or_any=False)
        return entry.instance

    async def close(self) -> None:
        await self.residents.close()

    @contextmanager
    def _using(self, entry: Entry, idle_time: float | None = None) -> Iterator[Instance]:
        spec, instance = entry.spec, entry.instance
        if self.residents.is_closing:
            raise ShuttingDownError
        if instance.leases >= spec.max_sequences + spec.max_queue_length:
            raise OverloadedError(
                f"{spec.name} has {instance.leases} requests already, which fill its queue. "
                "Try again soon, or raise max_queue_length in the server's config."
            )
        instance.spec, instance.leases = spec, instance.leases + 1
        if idle_time is not None:
            instance.asked_idle_time = idle_time
        try:
            yield instance
        finally:
            instance.leases -= 1
            self.residents.note_use(instance)

    def _start_load(self, instance: Instance) -> asyncio.Task[None]:
        load = self.residents.start_load(instance)
        instance.serve(self._specs_on(instance))
        return load


async def _outcome(load: asyncio.Task[None]) -> None:
    await asyncio.wait([load])  # Unlike `await load`, a caller that leaves cancels nothing.
    if load.cancelled():
        raise ShuttingDownError
    load.result()
