"""One request, from its body to its end: what it leases and follows, has lost, and logs."""

import asyncio
import inspect
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any, Self, TypeVar, get_args
from urllib.parse import quote

from engines.errors import RequestError, WrongTaskError
from engines.generation.stream import DeltaStream
from engines.loading.choice import Choice
from engines.loading.model import Loaded, LoadedModel
from engines.registry.registry import Registry
from engines.system.memory import trim_heap
from engines.system.threads import SharedThreads
from engines.types import Advance, GenerationRequest, Task, Watcher
from server.core.limits import read_within_limits
from server.core.record import Record
from server.core.service import FOR_LARGE, LARGE_BYTES, Service
from server.core.validation import Json, Spellings, WireModel
from server.data.database import Database, storage_error

T = TypeVar("T")


@dataclass(frozen=True)
class Content:
    """A reply that is no JSON."""

    media_type: str
    body: bytes | AsyncIterator[bytes]


Answer = Json | list[Json] | AsyncIterator[Json] | Content
"""What a handler returns: a whole reply, or a stream's events."""
Handler = Callable[["RequestContext", Any], Awaitable[T]]
"""It also takes the body, which is read as the `WireModel` that its parameter `asked` names.

In a union, the members' `chosen_by` says which of them a body is.
"""

USUAL_TRANSCRIBER = "openai/whisper-small"
_HUGE_BYTES = 2**20
_MOST_NAMES, _NAME_CHARACTERS = 500, 300
# These wait for seconds on a slow schema, which must not keep plain requests waiting too.
_COMPILING = SharedThreads(32, "compile")
_FOR_SMALL = SharedThreads(min(32, (os.cpu_count() or 1) + 4), "request")
# What a model for each task is, what any other is not, and their plural.
_WORDS = {
    "generation": ("writes text", "writes no text", "models that write"),
    "embedding": ("is an embedding model", "is no embedding model", "embedding models"),
    "rerank": ("is a reranker", "is no reranker", "rerankers"),
    "transcription": ("transcribes speech", "transcribes nothing", "models that transcribe"),
    "speech": ("is a voice", "cannot speak", "voices"),
}
_EXAMPLES = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "transcription": USUAL_TRANSCRIBER,
    "speech": "rhasspy/piper-voices",
}


class RequestContext:
    """Leaving it ends the request's engine streams and leases."""

    def __init__(self, service: Service, id_: str | None = None, *, in_batch: bool = False) -> None:
        self._in_batch = in_batch
        """Then it yields to all others."""
        self.stores_by_default = not in_batch
        self.service, self.registry, self.config = service, service.registry, service.config
        self.settings = self.config.settings
        self.record = Record(id_, service)
        self.cleanup = AsyncExitStack()
        self.owner, self.is_admin = "", False
        """The owner tells API keys apart, and is no key."""
        self.size = 0
        """Of all the text that it brings."""
        self.upload: IO[bytes] | None = None
        """The file that a form brings."""
        self.upload_name = ""
        self.wants_stream = False
        self.idle_time: float | None = None
        """How long its model is to stay loaded after it, in place of the config's time."""
        self.choice: Choice | None = None
        """How its model runs."""
        self.load_seconds = 0.0
        self.dropped_messages: int | None = None
        self.spellings = Spellings()
        self._ignored: list[str] = []
        self.body = b""
        self._has_submitted = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup.aclose()
        if self.size > _HUGE_BYTES:  # After any work on it that is still running.
            FOR_LARGE.submit(trim_heap)

    def receive(self, body: bytes) -> None:
        self.body, self.size = body, len(body)

    async def run(self, handler: Handler[T]) -> T:
        try:
            answer = await handler(self, await self._parse(body_of(handler)))
        except RequestError as error:
            self.spellings.respell(error)
            raise
        self.record.note_ignored(self.ignored)
        return answer

    async def _parse(self, kind: Any) -> WireModel:
        def read() -> WireModel:
            data, mended = read_within_limits(self.body, self.settings)
            self.ignore(mended)
            own = get_args(kind)[0].chosen_by(data) if get_args(kind) else kind
            asked: WireModel = own.checked(data, self.spellings)
            self.ignore(asked.unknown_fields())
            return asked

        asked = await self.off_loop(read)
        self.body = b""  # The request may yet wait for long.
        self.wants_stream = getattr(asked, "stream", False)
        return asked

    def ignore(self, fields: Iterable[str]) -> None:
        """Names what was loosened or left out, to the caller and in the log."""
        self._ignored += islice(dict.fromkeys(fields), _MOST_NAMES)

    @property
    def losses(self) -> list[str]:
        """What was ignored, as the caller spelled it."""
        return list(islice(dict.fromkeys(map(self.spellings.of, self._ignored)), _MOST_NAMES))

    @property
    def ignored(self) -> list[str]:
        """Escaped, since a caller may put any text in a name."""
        return [quote(name[:_NAME_CHARACTERS], safe="[]$") or '""' for name in self.losses]

    def require_admin(self) -> None:
        if not self.is_admin:
            problem = "Loading, unloading, pulling and deleting need"
            raise RequestError("admin_key_required", f"{problem} one of the server's admin_keys.")

    def data(self) -> Database:
        if not self.service.has_data:
            raise storage_error(
                "No replica that runs has the stored data. Ask again soon. If this stays, run one "
                "on Ray's head node, or set data_dir to a folder that all nodes share."
            )
        return self.service.data

    async def off_loop(self, work: Callable[..., T], *arguments: Any, compiles: bool = False) -> T:
        by_size = self.service.for_large if self.size > LARGE_BYTES else _FOR_SMALL
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(_COMPILING if compiles else by_size, work, *arguments)

    async def model_name(self, stated: str | None, task: Task = "generation") -> str:
        return stated or await self.registry.first(task)

    async def generator(self, name: str) -> LoadedModel:
        model = await self.model_for("generation", name)
        assert isinstance(model, LoadedModel)
        return model

    async def model_for(self, task: Task, name: str) -> Loaded:
        if task in (own := await self.registry.tasks(name)):
            return await self.lease(name)
        raise await _wrong_task(self.registry, name, own[0], task)

    async def lease(self, name: str) -> Loaded:
        entry, asked_at = self.registry.entry(name), time.monotonic()
        self.record.model = entry.spec.name
        if not self._in_batch:
            self.cleanup.enter_context(self.service.traffic.live(loads=entry.state != "loaded"))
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
        if self._in_batch:
            own = replace(own, may_wait=True, must_pause=self.service.traffic.is_busy)
        stream = start(own, watch)
        self.cleanup.callback(stream.close)
        self._has_submitted = True
        return stream


def body_of(handler: Callable[..., Any]) -> Any:
    return inspect.get_annotations(handler).get("asked")


async def _wrong_task(registry: Registry, name: str, own: Task, wanted: Task) -> WrongTaskError:
    if registry.is_stand_in(name):
        served = registry.entry(name).spec.name
        name = f'{name!r} is not served, so it fell to {served} through the alias "*". {served}'
    (it_is, _, _), (_, is_not, kinds) = _WORDS[own], _WORDS[wanted]
    problem = f"{name} {it_is}, and {is_not}."
    if fitting := ", ".join([each async for each in registry.names_for(wanted)]):
        return WrongTaskError(problem, own, f"Served {kinds}: {fitting}.")
    if wanted in _EXAMPLES:
        return WrongTaskError(problem, own, f"Serve and name one, such as {_EXAMPLES[wanted]}.")
    return WrongTaskError(problem, own)
