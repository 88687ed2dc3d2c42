"""One request, from its body to its last byte: what it leases, and the streams that it follows."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from pydantic_core import to_json

from engines.embedding.embedder import Embedder
from engines.errors import RequestError
from engines.generation.stream import DeltaStream
from engines.loading.model import LoadedModel
from engines.loading.task import Task
from engines.registry.registry import Registry
from engines.system.threads import SharedThreads
from engines.types import Advance, GenerationRequest, Watcher
from server.config.specs import Config
from server.http.kinds import wrong_kind
from server.http.limits import check_limits, check_size
from server.http.records import CURRENT
from server.http.transport import (
    Failure,
    Framing,
    event_stream,
    waiting_event_stream,
    while_connected,
)
from server.http.wire import (
    MOST_NAMES,
    Json,
    WireModel,
    escaped_names,
    fields_with,
    ignored_fields_header,
    read_object,
    whole_characters,
)

T = TypeVar("T")
Asked = TypeVar("Asked", bound=WireModel)

# These wait for seconds on a slow schema, which must not keep plain requests waiting too.
_COMPILING = SharedThreads(32, "compile")


class Exchange:
    def __init__(self, request: Request, cleanup: AsyncExitStack) -> None:
        self.request = request
        self.registry: Registry = request.app.state.registry
        self.config: Config = request.app.state.config
        self.settings = self.config.settings
        self.record = CURRENT.get()
        self.owner: str = request.state.owner
        self.headers: dict[str, str] = {}
        """For its response, unless that is an error."""
        self.size = 0
        """Of all the text that it brings."""
        self.idle_time: float | None = None
        """How long its model is to stay loaded after it, in place of the config's time."""
        self.load_seconds = 0.0
        self._body = b""
        self._framing = Framing()
        self._streams = self._has_submitted = False
        self._cleanup = cleanup
        self._ignored: list[str] = []

    async def answer(
        self,
        work: Callable[["Exchange"], Coroutine[Any, Any, Response]],
        framing: Framing,
        *,
        can_stream: bool,
    ) -> Response:
        """Reads the body. `work` is cancelled if the client goes away."""
        self._framing = framing
        self._body = await self.request.app.state.bodies.read(self.request, self._cleanup)
        self.size = len(self._body)

        async def with_headers() -> Response:
            response = await work(self)
            self.record.note_ignored(escaped_names(self._ignored))
            response.headers.update(ignored_fields_header(self._ignored) | self.headers)
            return response

        working = asyncio.create_task(with_headers())
        self._cleanup.callback(working.cancel)

        async def kept_alive() -> Response:
            await asyncio.wait([working], timeout=self.settings.keep_alive_time)
            if can_stream and self._streams and framing.has_comments and not working.done():
                return waiting_event_stream(working, self._failure, framing, self.settings)
            return await working

        return await while_connected(self.request, kept_alive())

    async def parse(self, check: Callable[[Json], Asked]) -> Asked:
        def read() -> Asked:
            check_size(self._body, self.settings)
            data = read_object(body := whole_characters(self._body))
            check_limits(data, self.settings)
            if body != self._body:
                self.ignore(fields_with("\ufffd", data))
            asked = check(data)
            self.ignore(asked.unknown_fields())
            return asked

        asked = await self.off_loop(read)
        self._body = b""  # The request may yet wait for long.
        self._streams = getattr(asked, "stream", False)
        return asked

    def ignore(self, fields: Iterable[str]) -> None:
        """Names what was loosened or left out, in a header and in the log."""
        self._ignored += islice(dict.fromkeys(fields), MOST_NAMES)

    async def json(self, content: Json) -> Response:
        """Encoded off the loop: with logprobs, a reply can take many megabytes."""
        return Response(await self.off_loop(to_json, content), media_type="application/json")

    def stream(self, events: AsyncIterator[Json], failure: Failure | None = None) -> Response:
        return event_stream(events, failure or self._failure, self._framing, self.settings)

    def _failure(self, error: RequestError) -> list[Json]:
        return [(self._framing.failure or self.request.scope["dialect"].error_body)(error)]

    async def model_name(self, stated: str | None, task: Task = "generation") -> str:
        return stated or await self.registry.first(task)

    async def off_loop(self, work: Callable[..., T], *arguments: Any, compiles: bool = False) -> T:
        workers = _COMPILING if compiles else self.request.app.state.bodies.workers_for(self.size)
        return await asyncio.get_running_loop().run_in_executor(workers, work, *arguments)

    async def generator(self, name: str) -> LoadedModel:
        model = await self.model_for("generation", name)
        assert isinstance(model, LoadedModel)
        return model

    async def embedder(self, name: str) -> Embedder:
        model = await self.model_for("embedding", name)
        assert isinstance(model, Embedder)
        return model

    async def model_for(self, task: Task, name: str) -> LoadedModel | Embedder:
        if task in (own := await self.registry.tasks(name)):
            return await self.lease(name)
        embeds_at = self.request.scope["dialect"].embeds_at
        raise await wrong_kind(self.registry, name, own[0], task, embeds_at)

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
        self._cleanup.callback(stream.close)
        self._has_submitted = True
        return stream

    async def lease(self, name: str) -> LoadedModel | Embedder:
        self.record.model, asked_at = self.registry.entry(name).spec.name, time.monotonic()
        model = await self._cleanup.enter_async_context(self.registry.lease(name, self.idle_time))
        self.load_seconds = time.monotonic() - asked_at
        return model


async def _exchange(request: Request) -> AsyncIterator[Exchange]:
    async with AsyncExitStack() as cleanup:
        yield Exchange(request, cleanup)


Current = Annotated[Exchange, Depends(_exchange, scope="request")]
"""Unwound after the response's last byte, or when the client goes away."""
