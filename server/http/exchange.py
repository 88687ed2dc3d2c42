"""One request, from its body to its last byte: what it leases, and the streams that it follows."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from pydantic_core import to_json

from engines.embedding.embedder import Embedder
from engines.generation.stream import DeltaStream
from engines.loading.model import LoadedModel
from engines.registry.registry import Registry
from engines.types import GenerationRequest, Watcher
from server.config.schema import Settings
from server.http.bodies import workers_for
from server.http.errors import ApiError
from server.http.limits import check_limits, check_size
from server.http.records import CURRENT
from server.http.transport import error_chunk, waiting_event_stream, while_connected
from server.http.wire import (
    Json,
    escaped_names,
    fields_with,
    ignored_fields_header,
    read_object,
    whole_characters,
)

T = TypeVar("T")

# These wait for seconds on a slow schema, which must not keep plain requests waiting too.
_COMPILING = ThreadPoolExecutor(32, "compile")


class Exchange:
    def __init__(self, request: Request, cleanup: AsyncExitStack) -> None:
        self.request = request
        self.registry: Registry = request.app.state.registry
        self.settings: Settings = request.app.state.settings
        self.record = CURRENT.get()
        self.owner: str = request.state.owner
        self._body = b""
        self.size = 0
        """Of all the text that it brings."""
        self._streams = self._has_submitted = False
        self._cleanup = cleanup
        self._ignored: list[str] = []

    async def read(self) -> None:
        self._body = await self.request.app.state.bodies.read(self.request, self._cleanup)
        self.size = len(self._body)

    async def answer(
        self,
        work: Callable[["Exchange"], Coroutine[Any, Any, Response]],
        late_refusal: Callable[[ApiError], Json] = error_chunk,
    ) -> Response:
        """Reads the body. `work` is cancelled if the client goes away."""
        await self.read()
        working = asyncio.create_task(work(self))
        self._cleanup.callback(working.cancel)

        async def kept_alive() -> Response:
            await asyncio.wait([working], timeout=self.settings.keep_alive_time)
            if self._streams and not working.done():
                return waiting_event_stream(working, late_refusal, self.settings)
            return await working

        return await while_connected(self.request, kept_alive())

    async def parse(self, check: Callable[[Json], T]) -> T:
        def read() -> T:
            check_size(self._body, self.settings)
            data = read_object(body := whole_characters(self._body))
            check_limits(data, self.settings)
            if body != self._body:
                self._ignored += fields_with("\ufffd", data)
            return check(data)

        asked = await self.off_loop(read)
        self._streams = getattr(asked, "stream", False)
        return asked

    def ignoring(self, fields: Iterable[str]) -> dict[str, str]:
        """The header that names what was loosened or left out. The log names it too."""
        fields = [*self._ignored, *fields]
        self.record.note_ignored(escaped_names(fields))
        return ignored_fields_header(fields)

    async def json(self, content: Json) -> Response:
        """Encoded off the loop: with logprobs, a reply can take many megabytes."""
        return Response(await self.off_loop(to_json, content), media_type="application/json")

    async def model_name(self, stated: str | None, *, embeds: bool = False) -> str:
        return stated or await self.registry.first(embeds=embeds)

    async def off_loop(self, work: Callable[..., T], *arguments: Any, compiles: bool = False) -> T:
        workers = _COMPILING if compiles else workers_for(self.size)
        return await asyncio.get_running_loop().run_in_executor(workers, work, *arguments)

    async def generator(self, name: str) -> LoadedModel:
        if not await self.registry.embeds(name) and isinstance(
            model := await self._lease(name), LoadedModel
        ):
            return model
        message = f"{name} is an embedding model, and writes no text. Use it at /v1/embeddings."
        raise ApiError(400, "wrong_kind_of_model", message, "model")

    async def embedder(self, name: str) -> Embedder:
        if await self.registry.embeds(name) and isinstance(
            model := await self._lease(name), Embedder
        ):
            return model
        message = (
            f"{name} writes text, and is no embedding model. Serve and name one, such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
        raise ApiError(400, "wrong_kind_of_model", message, "model")

    def submit(
        self,
        start: Callable[[GenerationRequest, Watcher], DeltaStream],
        generation: GenerationRequest,
    ) -> DeltaStream:
        own = replace(generation, owner=self.owner, may_wait=self._has_submitted)
        stream = start(own, self.record.advance)
        self._cleanup.callback(stream.close)
        self._has_submitted = True
        return stream

    async def _lease(self, name: str) -> LoadedModel | Embedder:
        self.record.model = self.registry.entry(name).spec.name
        return await self._cleanup.enter_async_context(self.registry.lease(name))


async def _exchange(request: Request) -> AsyncIterator[Exchange]:
    async with AsyncExitStack() as cleanup:
        yield Exchange(request, cleanup)


Current = Annotated[Exchange, Depends(_exchange, scope="request")]
"""Unwound after the response's last byte, or when the client goes away."""
