"""One request, from its body to its end: what it leases and follows, and what it has lost."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import islice
from typing import Any, Self, TypeVar
from urllib.parse import quote

from engines.embedding.embedder import Embedder
from engines.errors import RequestError, WrongTaskError
from engines.generation.stream import DeltaStream
from engines.loading.choice import Choice
from engines.loading.model import LoadedModel
from engines.loading.task import Task
from engines.registry.registry import Registry
from engines.system.memory import trim_heap
from engines.system.threads import SharedThreads
from engines.types import Advance, GenerationRequest, Watcher
from server.core.limits import check_limits, check_size
from server.core.records import Record
from server.core.service import FOR_LARGE, LARGE_BYTES, Service
from server.core.validation import (
    Json,
    Spellings,
    WireModel,
    fields_with,
    read_object,
    whole_characters,
)

T = TypeVar("T")
Asked = TypeVar("Asked", bound=WireModel)
Answer = Json | list[Json] | AsyncIterator[Json]
"""What a handler returns: a whole reply, or a stream's events."""
Handler = Callable[["RequestContext"], Awaitable[T]]

_HUGE_BYTES = 2**20
_MOST_NAMES, _NAME_CHARACTERS = 500, 300
# These wait for seconds on a slow schema, which must not keep plain requests waiting too.
_COMPILING = SharedThreads(32, "compile")
_IS = {"generation": "writes text", "embedding": "is an embedding model", "rerank": "is a reranker"}
_IS_NOT = {
    "generation": "writes no text",
    "embedding": "is no embedding model",
    "rerank": "is no reranker",
}
_KINDS = {"generation": "models that write", "embedding": "embedding models", "rerank": "rerankers"}
_EXAMPLES = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}


class RequestContext:
    """Leaving it ends the request's engine streams and leases."""

    def __init__(self, service: Service, id_: str | None = None) -> None:
        self.service, self.registry, self.config = service, service.registry, service.config
        self.settings = self.config.settings
        self.record = Record(id_, service.metrics)
        self.cleanup = AsyncExitStack()
        self.owner, self.is_admin = "", False
        """The owner tells API keys apart, and is no key."""
        self.size = 0
        """Of all the text that it brings."""
        self.wants_stream = False
        self.idle_time: float | None = None
        """How long its model is to stay loaded after it, in place of the config's time."""
        self.choice: Choice | None = None
        """How its model runs."""
        self.load_seconds = 0.0
        self.dropped_messages: int | None = None
        self.spellings = Spellings()
        self._ignored: list[str] = []
        self._body = b""
        self._has_submitted = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup.aclose()
        if self.size > _HUGE_BYTES:  # After any work on it that is still running.
            FOR_LARGE.submit(trim_heap)

    def receive(self, body: bytes) -> None:
        self._body, self.size = body, len(body)

    async def run(self, handler: Handler[T]) -> T:
        try:
            answer = await handler(self)
        except RequestError as error:
            self.spellings.respell(error)
            raise
        self.record.note_ignored(self.ignored)
        return answer

    async def parse(self, check: Callable[[Json, Spellings], Asked]) -> Asked:
        def read() -> Asked:
            check_size(self._body, self.settings)
            data = read_object(body := whole_characters(self._body))
            check_limits(data, self.settings)
            if body != self._body:
                self.ignore(fields_with("\ufffd", data))
            asked = check(data, self.spellings)
            self.ignore(asked.unknown_fields())
            return asked

        asked = await self.off_loop(read)
        self._body = b""  # The request may yet wait for long.
        self.wants_stream = getattr(asked, "stream", False)
        return asked

    def ignore(self, fields: Iterable[str]) -> None:
        """Names what was loosened or left out, to the caller and in the log."""
        self._ignored += islice(dict.fromkeys(fields), _MOST_NAMES)

    @property
    def ignored(self) -> list[str]:
        """Escaped, since a caller may put any text in a name."""
        names = islice(dict.fromkeys(map(self.spellings.of, self._ignored)), _MOST_NAMES)
        return [quote(name[:_NAME_CHARACTERS], safe="[]$") or '""' for name in names]

    def require_admin(self) -> None:
        if not self.is_admin:
            problem = "Loading, unloading, pulling and deleting need"
            raise RequestError("admin_key_required", f"{problem} one of the server's admin_keys.")

    async def off_loop(self, work: Callable[..., T], *arguments: Any, compiles: bool = False) -> T:
        by_size = self.service.for_large if self.size > LARGE_BYTES else None
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(_COMPILING if compiles else by_size, work, *arguments)

    async def model_name(self, stated: str | None, task: Task = "generation") -> str:
        return stated or await self.registry.first(task)

    async def generator(self, name: str) -> LoadedModel:
        model = await self.model_for("generation", name)
        assert isinstance(model, LoadedModel)
        return model

    async def model_for(self, task: Task, name: str) -> LoadedModel | Embedder:
        if task in (own := await self.registry.tasks(name)):
            return await self.lease(name)
        raise await _wrong_task(self.registry, name, own[0], task)

    async def lease(self, name: str) -> LoadedModel | Embedder:
        self.record.model, asked_at = self.registry.entry(name).spec.name, time.monotonic()
        model = await self.cleanup.enter_async_context(self.registry.lease(name, self.idle_time))
        self.load_seconds = time.monotonic() - asked_at
        self.choice = self.registry.entry(name).choice
        return model

    def submit(
        self,
        start: Callable[[GenerationRequest, Watcher], DeltaStream],
        generation: GenerationRequest,
        watcher: Watcher | None = None,
    ) -> DeltaStream:
        def watch(step: Advance) -> None:
            self.record.advance(step)
            if watcher:
                watcher(step)

        own = replace(generation, owner=self.owner, may_wait=self._has_submitted)
        stream = start(own, watch)
        self.cleanup.callback(stream.close)
        self._has_submitted = True
        return stream


async def _wrong_task(registry: Registry, name: str, own: Task, wanted: Task) -> WrongTaskError:
    if registry.is_stand_in(name):
        served = registry.entry(name).spec.name
        name = f'{name!r} is not served, so it fell to {served} through the alias "*". {served}'
    problem = f"{name} {_IS[own]}, and {_IS_NOT[wanted]}."
    if fitting := ", ".join([each async for each in registry.names_for(wanted)]):
        return WrongTaskError(problem, own, f"Served {_KINDS[wanted]}: {fitting}.")
    if wanted in _EXAMPLES:
        return WrongTaskError(problem, own, f"Serve and name one, such as {_EXAMPLES[wanted]}.")
    return WrongTaskError(problem, own)
