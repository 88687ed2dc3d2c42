"""The core on a thread of this process, behind calls that block."""

import asyncio
import atexit
import logging
import os
import shutil
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from typing import IO, Any, Self, TypeVar

from engines.errors import EngineError, RequestError, as_request_error
from engines.loading.choice import Choice
from engines.prompts.text import ModelText
from engines.registry.catalog import Catalog
from engines.registry.registry import Registry
from engines.system.memory import return_freed_memory
from server.apis.openai.audio.transcriptions import TranscriptionRequest, begin_transcript
from server.apis.openai.chat.completion import complete_chat
from server.apis.openai.chat.request import ChatRequest
from server.client.bodies import OnLoss, encoded
from server.config.specs import Config
from server.core.abilities import planned
from server.core.context import Handler, RequestContext
from server.core.service import FOR_LARGE, Service
from server.core.transcript import Transcript
from server.core.validation import Json

logger = logging.getLogger("tokenmill")

T = TypeVar("T")
Tag = TypeVar("Tag")
OnProgress = Callable[[float, float], None]
"""Is told the seconds that are done, and all that there are."""

_WAKE_SECONDS = 0.2  # On Windows, Ctrl-C ends no wait.
# These guard a server against its callers. Here the caller is the operator.
_UNGUARDED = dict.fromkeys(
    [
        "max_body_size",
        "max_json_values",
        "max_inputs",
        "max_audio_time",
        "max_documents",
        "max_document_size",
    ],
    sys.maxsize,
)
_AUDIO_LOSSES = {
    "file": "A part of the recording is damaged or missing.",
    "prompt": "Only the prompt's end fits.",
}
_PATIENT = {"max_queue_time": None, "max_queue_length": sys.maxsize}
# A server fills its budget with old prompts, for clients that come back. A batch's do not.
_MOST_IDLE_BYTES = 128 * 10**6


def _unguarded(config: Config) -> Config:
    settings = config.settings.model_copy(update=_UNGUARDED)
    return replace(config, settings=settings, overrides={**config.overrides, **_PATIENT})


class LocalClient:
    """Its methods block, and may be called from any thread but its own."""

    def __init__(self, config: Config, model: str | None = None) -> None:
        """It serves only `model`, if one is named."""
        config = _unguarded(config)
        self.catalog = config.catalog() if model is None else Catalog([config.as_served(model)])
        memory = config.memory()
        if not config.settings.kv_cache_memory:
            memory.host.cache.most_idle = _MOST_IDLE_BYTES
        self._registry = Registry(self.catalog, memory)
        if model:
            self._registry.check_names()
        self._registry.residents.is_preloading = True  # A failure reaches its caller, not the log.
        self._service = Service(self._registry, config)
        self.settings = config.settings
        # Windows' own kind of loop would take the program's signals.
        self._loop, self._process = asyncio.SelectorEventLoop(), os.getpid()
        self._stopping = asyncio.Event()
        self._is_stopped = False
        self._turn = threading.RLock()  # The garbage collector may call `stop` while it is held.
        self._thread = threading.Thread(target=self._run, name="tokenmill", daemon=True)
        self._thread.start()

    @property
    def model(self) -> str:
        return self.catalog.listed[0].name

    def load(self) -> Choice:
        """Raises the engine's own error, which unlike the API's may name folders."""

        async def loading() -> Choice:
            async with self._registry.lease(self.model):
                choice = self._registry.entry(self.model).choice
                assert choice
                return choice

        loaded = _wait(self._spawn(loading))
        # After the load, so that it runs before the finalizers that close a running engine's files.
        atexit.register(self.close)
        return loaded

    def text(self) -> ModelText:
        return _wait(self._spawn(partial(self._registry.text, self.model)))

    def plan(self) -> Choice | None:
        """How its model would run."""
        return _wait(self._spawn(partial(planned, self._registry, self.model))).choice

    def call(self, handler: Handler[T], body: Json) -> T:
        _, future = self._start(handler, encoded(body))
        return raised(_wait(future))

    def transcribe(
        self,
        file: IO[bytes],
        body: Json,
        on_loss: OnLoss,
        on_progress: OnProgress = lambda *_: None,
        *,
        translates: bool,
    ) -> Transcript:
        """`body` has the fields of OpenAI's form."""
        fields = {"model": self.model, "response_format": "verbose_json", **body}

        async def listen(request: RequestContext, asked: TranscriptionRequest) -> Transcript:
            request.upload = file
            transcript, reached = await begin_transcript(request, asked, translates=translates)
            on_progress(0, transcript.seconds)
            async for heard in reached:
                on_progress(heard.reached, transcript.seconds)
            on_progress(transcript.seconds, transcript.seconds)
            return transcript

        with ExitStack() as stack:
            if not file.seekable():  # It is read twice.
                shutil.copyfileobj(file, file := stack.enter_context(TemporaryFile()))
            request, future = self._start(listen, encoded(fields))
            transcript = raised(_wait(future))
        for name in request.ignored:
            on_loss(_AUDIO_LOSSES.get(name, name))
        return transcript

    def call_many(
        self, calls: Iterable[tuple[Tag, Handler[T], bytes]]
    ) -> Generator[tuple[Tag, RequestContext, T | RequestError]]:
        """Runs many at once, and yields each one's answer or refusal as it ends."""
        # Twice the slots, so that the next prompt is ready when one comes free.
        size = 2 * max(spec.max_sequences for spec in self.catalog.all().values())
        waiting, ended = iter(calls), SimpleQueue[Future[T | RequestError]]()
        running: dict[Future[T | RequestError], tuple[Tag, RequestContext]] = {}
        try:
            while True:
                for tag, handler, body in islice(waiting, size - len(running)):
                    request, future = self._start(handler, body)
                    running[future] = tag, request
                    future.add_done_callback(ended.put)
                if not running:
                    return
                future = _take(ended)
                yield *running.pop(future), _result(future)
        finally:
            for future in running:
                future.cancel()

    def stream_chat(self, body: Json, on_loss: OnLoss) -> Generator[Json]:
        items = SimpleQueue[Json | str | None]()

        async def relay(request: RequestContext, asked: ChatRequest) -> None:
            chunks = await complete_chat(request, asked)
            assert isinstance(chunks, AsyncIterator)
            if request.ignored:
                items.put(", ".join(request.ignored))
            async for chunk in chunks:
                items.put(chunk)

        _, future = self._start(relay, encoded(body | {"stream": True}))
        try:
            future.add_done_callback(lambda _: items.put(None))
            while item := _take(items):
                if isinstance(item, str):
                    on_loss(item)
                else:
                    yield item
            raised(_result(future))
        finally:
            future.cancel()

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
        self, handler: Handler[T], body: bytes
    ) -> tuple[RequestContext, Future[T | RequestError]]:
        request = RequestContext(self._service)
        request.stores_by_default = False
        request.receive(body)
        return request, self._spawn(partial(answer_of, request, handler))

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        if os.getpid() != self._process:
            problem = "A model's threads do not survive a fork."
            raise RequestError("forked", f"{problem} Load it in the process that uses it.")
        if not threading.main_thread().is_alive():
            raise _exiting_error()
        with self._turn:  # So that all work begins before the end does, and is told of it.
            if self._is_stopped:
                raise _closed_error()
            return asyncio.run_coroutine_threadsafe(work(), self._loop)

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
        self._registry.residents.is_closing = True
        for own in self._registry.residents.active:
            if own.load and own.progress and own.progress.stage == "loading":
                await asyncio.wait([own.load])  # Or its engine would start with no owner.
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _free_models(self) -> None:
        reclaims = {return_freed_memory}
        for instance in self._registry.residents.active:
            if instance.model and instance.choice:
                instance.model.close()
                instance.model = None
                reclaims.add(instance.choice.sizing.plan.memory.reclaim)
        for reclaim in reclaims:
            with suppress(RuntimeError):  # A device's own thread is gone once Python exits.
                reclaim()


def raised(answer: T | RequestError) -> T:
    if isinstance(answer, RequestError):
        raise answer
    return answer


async def answer_of(request: RequestContext, handler: Handler[T]) -> T | RequestError:
    record = request.record
    try:
        async with request:
            answer = await request.run(handler)
        record.is_complete = True
        return answer
    except Exception as failure:
        record.error = error = as_request_error(failure)
        if error.is_fault and not _threads_take_work():
            return _exiting_error()
        if not isinstance(failure, EngineError | RequestError):
            logger.exception("A request failed")
        return error
    finally:
        record.log(record.outcome)
        if kept := record.error:  # Its frames would keep the model in memory after `close`.
            kept.__traceback__ = kept.__cause__ = kept.__context__ = None


def _threads_take_work() -> bool:
    """At Python's exit they stop, a little before the main thread counts as ended."""
    with suppress(RuntimeError):
        return bool(FOR_LARGE.submit(lambda: None))
    return False


def _take(queue: SimpleQueue[T]) -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_WAKE_SECONDS)


def _wait(future: Future[T]) -> T:
    try:
        future.add_done_callback((ended := SimpleQueue[Future[T]]()).put)
        return _result(_take(ended))
    finally:
        future.cancel()


def _result(future: Future[T]) -> T:
    if future.cancelled():
        raise _closed_error()
    return future.result()


def _closed_error() -> RequestError:
    return RequestError("closed", "The model is closed. Load it again.")


def _exiting_error() -> RequestError:
    problem = "Python is exiting, since the main thread has ended."
    return RequestError("closed", f"{problem} Join the threads that use a model before that.")
