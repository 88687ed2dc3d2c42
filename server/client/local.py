"""The server's own app on a thread of this process, with no port."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import httpx

from engines.errors import EngineError
from engines.loading.choice import Choice
from engines.loading.memory import Memory
from engines.prompts.text import ModelText
from engines.registry.catalog import Catalog
from engines.registry.registry import Registry
from engines.system.memory import return_freed_memory
from server.app import create_app
from server.client.call import Call, closed_error, exiting_error, take
from server.client.client import Client
from server.client.errors import RefusedError
from server.config.specs import Config

Tag = TypeVar("Tag")

# These guard a server against its callers. Here the caller is the operator.
_UNGUARDED = {
    "api_keys": [],
    "admin_keys": [],
    "max_body_size": sys.maxsize,
    "max_json_values": sys.maxsize,
    "max_inputs": sys.maxsize,
}
_PATIENT = {"max_queue_time": None, "max_queue_length": sys.maxsize}
# A server fills its budget with old prompts, for clients that come back. A batch's do not.
_MOST_IDLE_BYTES = 128 * 10**6


def _unguarded(config: Config) -> Config:
    settings = config.settings.model_copy(update=_UNGUARDED)
    return replace(config, settings=settings, overrides={**config.overrides, **_PATIENT})


class LocalApp:
    """Its methods block, and may be called from any thread but its own."""

    def __init__(self, config: Config, model: str | None = None) -> None:
        """It serves only `model`, if one is named."""
        config = _unguarded(config)
        settings = config.settings
        self.catalog = config.catalog() if model is None else Catalog([config.as_served(model)])
        memory = Memory(settings.max_memory, settings.kv_cache_memory)
        if not settings.kv_cache_memory:
            memory.host.cache.most_idle = _MOST_IDLE_BYTES
        self._registry = Registry(self.catalog, memory)
        if model:
            self._registry.check_names()
        self._registry.is_preloading = True  # A failed load reaches its caller, and not the log.
        self._app = create_app(self._registry, config, loopback=False, is_embedded=True)
        self.client = Client(lambda *request: self._start(*request).response())
        # Windows' own kind of loop would take the program's signals.
        self._loop, self._process = asyncio.SelectorEventLoop(), os.getpid()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()
        self._is_stopped = False
        self._turn = threading.RLock()  # The garbage collector may call `stop` while it is held.
        self._thread = threading.Thread(target=self._run, name="tokenmill", daemon=True)
        self._thread.start()

    @property
    def model(self) -> str:
        return self.catalog.listed[0].name

    def load(self) -> tuple[Choice, ModelText]:
        """Raises the engine's own error, which unlike the API's may name folders."""
        outcome = SimpleQueue[tuple[Choice, ModelText] | Exception]()

        async def loading() -> None:
            result: tuple[Choice, ModelText] | Exception = closed_error()
            try:
                async with self._registry.lease(self.model) as model:
                    if choice := self._registry.entry(self.model).choice:
                        result = choice, model.text
            except Exception as error:
                result = error
            finally:
                outcome.put(result)

        self._spawn(loading)
        if isinstance(loaded := take(outcome), Exception):
            raise loaded
        # After the load, so that it runs before the finalizers that close a running engine's files.
        atexit.register(self.close)
        return loaded

    def choice_of(self, name: str) -> Choice | None:
        """How a model runs, or would. None if it cannot."""
        outcome = SimpleQueue[Choice | None]()

        async def planning() -> None:
            choice = None
            try:
                with suppress(EngineError):
                    if not self._registry.entry(name).choice:
                        await self._registry.plan(name)
                    choice = self._registry.entry(name).choice
            finally:
                outcome.put(choice)

        self._spawn(planning)
        return take(outcome)

    def crowd(
        self, requests: Iterable[tuple[Tag, str, bytes]]
    ) -> Generator[tuple[Tag, httpx.Response]]:
        """Posts each body to its path, many at once, and yields responses as they end."""
        # Twice the slots, so that the next prompt is ready when one comes free.
        size = 2 * max(spec.max_sequences for spec in self.catalog.all().values())
        waiting, ended, tags = iter(requests), SimpleQueue[Call](), dict[Call, Tag]()
        try:
            while True:
                for tag, path, body in islice(waiting, size - len(tags)):
                    tags[self._start("POST", path, body, ended.put)] = tag
                if not tags:
                    return
                call = take(ended)
                yield tags.pop(call), call.response()
        finally:
            for call in tags:
                call.close()

    def stop(self) -> None:
        """Like `close`, without waiting."""
        if os.getpid() != self._process:
            return
        with self._turn:
            if not self._is_stopped:
                self._is_stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        """Ends its requests with an error, and frees its models."""
        self.stop()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(
        self, method: str, path: str, body: bytes, on_end: Callable[[Call], object] | None = None
    ) -> Call:
        call = Call(self._loop, method, path, body)
        self._spawn(lambda: call.run(self._app, on_end))
        return call

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def begin() -> None:
            self._tasks.add(task := self._loop.create_task(work()))
            task.add_done_callback(self._tasks.discard)

        if os.getpid() != self._process:
            problem = "A model's threads do not survive a fork."
            raise RefusedError(f"{problem} Load it in the process that uses it.", "forked")
        if not threading.main_thread().is_alive():
            raise exiting_error()
        with self._turn:  # So that all work begins before the end does, and is told of it.
            if self._is_stopped:
                raise closed_error()
            self._loop.call_soon_threadsafe(begin)

    def _run(self) -> None:
        # Not asyncio.run or Registry.close: both need new threads, and an exiting Python has none.
        try:
            self._loop.run_until_complete(self._stopping.wait())
            self._loop.run_until_complete(self._end_tasks())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()  # A download or conversion stops when it next reports to it.
            self._free_models()
            atexit.unregister(self.close)

    async def _end_tasks(self) -> None:
        self._registry.is_closing = True
        for entry in self._registry.entries().values():
            if entry.load and entry.progress and entry.progress.stage == "loading":
                await asyncio.wait([entry.load])  # Or its engine would start with no owner.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _free_models(self) -> None:
        reclaims = {return_freed_memory}
        for entry in self._registry.entries().values():
            if entry.model and entry.choice:
                entry.model.close()
                entry.model = None
                reclaims.add(entry.choice.sizing.plan.memory.reclaim)
        for reclaim in reclaims:
            with suppress(RuntimeError):  # A device's own thread is gone once Python exits.
                reclaim()
