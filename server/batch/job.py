"""The server's work on one stored batch.

Its two files of results are the only record of what is done, so a kill loses no result and repeats
none.
"""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from filelock import FileLock, Timeout

from engines.errors import EngineError, RequestError, UnknownModelError, as_request_error
from engines.loading.choice import Choice
from engines.types import Task
from server.apis.openai.batches.store import (
    Batch,
    Batches,
    BatchProblem,
    BatchProblems,
    Ending,
    RequestCounts,
)
from server.batch.records import RecordError
from server.batch.requests import Line, Requests
from server.batch.results import HANDLERS, Results
from server.batch.runs import Run, run_of
from server.client.local import answer_of
from server.config.problems import ConfigError
from server.core.abilities import planned
from server.core.context import RequestContext
from server.core.service import Service
from server.core.validation import Json
from server.data.database import storage_error
from server.data.files import storage_full

logger = logging.getLogger("tokenmill")

T = TypeVar("T")

_TICK_SECONDS, _RETRY_SECONDS = 0.5, 5
_BUSY_LINES, _BUSY_SECONDS = 16, 0.004  # Reading a file holds the GIL, which live streams need.
_MOST_LINES = 200_000
_PASSING = ("overloaded", "insufficient_memory", "shutting_down")
_TASKS: dict[str, Task] = {"/v1/embeddings": "embedding", "/v1/rerank": "rerank"}
_WAITS = "The batch waits, and is tried again each minute. "
_NOT_RUN = {
    "cancelled": "The batch was cancelled before this request had its answer.",
    "expired": "The batch's completion_window ended before this request had its answer.",
}


class Places(defaultdict[str, asyncio.Semaphore]):
    """For all batches' requests, by model."""

    def __init__(self, service: Service) -> None:
        # Twice the slots keeps them full. Half of a queue stays free for live requests.
        self.count = min(
            max(1, min(2 * own.max_sequences, (own.max_sequences + own.max_queue_length) // 2))
            for own in service.config.models
        )
        super().__init__(partial(asyncio.Semaphore, self.count))


class Job:
    """One batch. Its files are used on one thread, and so in order even after a cancellation."""

    def __init__(
        self,
        service: Service,
        owner: str,
        batch: Batch,
        places: Places,
        *,
        is_ours: bool,
    ) -> None:
        self._service, self._owner, self._batch, self._is_ours = service, owner, batch, is_ours
        self._places = places
        self._names: dict[str | None, str] = {}
        """The models that its lines mean."""
        self._runs: dict[str, Run | None] = {}
        self._store = Batches(service.data, owner)
        self._thread, self._files = ThreadPoolExecutor(1, "batch"), ExitStack()
        self._is_stopped = threading.Event()

    async def run(self) -> None:
        """Raises if the batch must wait. Its `errors` then say why."""
        try:
            await self._on_thread(self._lock)
            self._batch = await self._store.get(self._batch.id)
            if not self._batch.has_ended:
                await self._run()
        except RecordError as error:
            await self._end(
                "failed", [BatchProblem(code="invalid_file", message=f"The file {error}")]
            )
        except (ConfigError, FileNotFoundError) as error:
            logger.warning("The batch %s has failed: %s", self._batch.id, error)
            message = "The batch's files were changed or damaged in the server's data_dir."
            await self._end("failed", [BatchProblem(code="storage_failed", message=message)])
        except Timeout:
            raise
        except (OSError, RequestError) as error:
            why = error if isinstance(error, RequestError) else _unwritable(error)
            problems = BatchProblems(data=[BatchProblem(code=why.code, message=_WAITS + str(why))])
            await self._save(lambda batch: setattr(batch, "errors", problems))
            raise why from error
        finally:
            self._is_stopped.set()
            self._thread.submit(self._files.close)
            self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        await self._on_thread(self._open)
        if not self._batch.early_ending:
            if problems := await self._problems():
                if self._batch.status == "validating":
                    return await self._end("failed", problems)
                # It passed once, so the server's settings have changed.
                raise RequestError(problems[0].code, problems[0].message)
            if not await self._save(self._begin):
                raise storage_full()
        failure = None if self._batch.early_ending else await self._answer_all(self._left())
        ending: Ending = "failed" if failure else "completed"
        if self._output.count + self._errors.count < self._requests.count:
            ending = self._batch.early_ending or ending
            why = failure or RequestError(f"batch_{ending}", _NOT_RUN[ending])
            await self._on_thread(partial(self._give_up, why))
        for results in (self._output, self._errors):
            await self._on_thread(results.finish)
        problems = [BatchProblem(code=failure.code, message=str(failure))] if failure else []
        return await self._end(ending, problems, self._count)

    def _lock(self) -> None:
        path = self._service.data.create_file(self._batch.result_files[0]).with_suffix(".lock")
        self._files.enter_context(FileLock(path, blocking=False))

    def _open(self) -> None:
        def on_line(number: int) -> None:
            if number > _MOST_LINES:
                raise RecordError(f"has more than {_MOST_LINES} lines. Split it.")
            if not number % _BUSY_LINES and self._service.traffic.is_busy():
                time.sleep(_BUSY_SECONDS)
            if self._is_stopped.is_set():
                raise asyncio.CancelledError

        data, batch, limits = self._service.data, self._batch, self._service.config.settings
        self._requests = Requests(
            data.path_of(batch.input_file_id), None, limits, batch.endpoint, on_line
        )
        self._output, self._errors = (
            Results(self._files.enter_context(data.create_file(id_).open("a+b")), self._requests)
            for id_ in batch.result_files
        )

    async def _problems(self) -> list[BatchProblem]:
        """Raises where another server, with other models, may be the one for it."""
        registry, found = self._service.registry, dict(self._requests.problems)
        task = _TASKS.get(self._batch.endpoint, "generation")
        is_certain = self._is_ours and self._batch.status == "validating"
        for stated, number in self._requests.models.items():
            try:
                entry = await planned(registry, stated or await registry.first(task))
                self._names[stated] = name = entry.spec.name
                self._runs[name] = await self._on_thread(partial(run_of, entry.spec, entry.choice))
                if entry.choice and (shortfall := entry.choice.shortfall()):
                    raise shortfall
            except EngineError as error:
                if isinstance(error, UnknownModelError) and not is_certain:
                    raise as_request_error(error) from error
                found[number] = as_request_error(error)
        names = set(self._names.values())
        if self._batch.model and names and names != {self._batch.model}:
            problem = f"It began with {self._batch.model}. Serve that under the same name."
            raise RequestError("model_not_found", problem, "model")
        for name, earlier in self._output.runs.items():
            if self._runs.get(name, earlier) != earlier:
                problem = f"It began with {name} as {earlier.dtype} on {earlier.engine}."
                remedy = "Serve that so again, with the same weights and system message."
                raise RequestError("mixed_results", f"{problem} {remedy}", "model")
        self._model = names.pop() if len(names) == 1 else None
        problems = [
            BatchProblem(code=error.code, message=str(error), line=number, param=error.field)
            for number, error in sorted(found.items())
        ]
        if not self._requests.count:
            problems.append(BatchProblem(code="empty_file", message="The file has no request."))
        return problems

    async def _answer_all(self, lines: Iterator[Line]) -> RequestError | None:
        """Until all are done, or it must end. Gives the failure that would meet every line."""

        async def take_turns() -> RequestError | None:
            while line := await self._on_thread(lambda: next(lines, None)):
                name = self._names.get(line.model if isinstance(line.model, str) else None, "")
                async with self._places[name]:
                    request, answer = await self._answer(line)
                if isinstance(answer, RequestError) and answer.code == "load_failed":
                    return answer
                if isinstance(answer, RequestError) and answer.code == "fetch_failed":
                    raise answer
                if request and request.choice:
                    await self._check_unchanged(name, request.choice)
                results = self._errors if isinstance(answer, RequestError) else self._output
                await self._on_thread(
                    partial(results.write, line, answer, request, self._runs.get(name))
                )
            return None

        tasks = {asyncio.create_task(take_turns()) for _ in range(self._places.count)}
        working, saved = tasks, 0
        try:
            while working and not self._batch.early_ending:
                ended, working = await asyncio.wait(working, timeout=_TICK_SECONDS)
                if failures := [failure for task in ended if (failure := task.result())]:
                    return failures[0]
                if saved == (saved := self._output.count + self._errors.count):
                    self._batch = await self._store.get(self._batch.id)
                elif not await self._save(self._count):
                    raise storage_full()
            return None
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _check_unchanged(self, name: str, choice: Choice) -> None:
        """It keeps its config, but a pull or Ollama's `create` may change its model."""
        spec, began = self._service.registry.entry(name).spec, self._runs.get(name)
        now = await self._on_thread(partial(run_of, spec, choice))
        if began and now and began.digest != now.digest:
            problem = f"The weights or the system message of {name} have changed since it began."
            raise RequestError("mixed_results", f"{problem} Cancel it, and begin another.", "model")

    async def _answer(self, line: Line) -> tuple[RequestContext | None, Json | RequestError]:
        traffic = self._service.traffic
        while not line.problem:
            await traffic.until_quiet()
            request = RequestContext(self._service, in_batch=True)
            request.owner = self._owner
            request.receive(line.body)
            attempt = asyncio.create_task(answer_of(request, HANDLERS[line.url]))
            traffic.on_load.add(attempt.cancel)
            try:
                await asyncio.wait([attempt])
            finally:
                traffic.on_load.discard(attempt.cancel)
                attempt.cancel()
            if attempt.cancelled():
                continue
            if not (
                isinstance(answer := attempt.result(), RequestError) and answer.code in _PASSING
            ):
                request.ignore(line.unknown_keys)
                return request, answer
            await asyncio.sleep(_RETRY_SECONDS)
        return None, line.problem

    def _left(self) -> Iterator[Line]:
        return self._requests.without(lambda n: self._output.has(n) or self._errors.has(n))

    def _give_up(self, why: RequestError) -> None:
        for line in self._left():
            self._errors.write(line, why)

    def _begin(self, batch: Batch) -> None:
        self._count(batch)
        batch.errors = None
        if batch.status == "validating":
            batch.model = self._model
            batch.turn("in_progress")

    def _count(self, batch: Batch) -> None:
        total, tokens = self._requests.count, self._output.tokens
        batch.request_counts = RequestCounts(
            total=total, completed=self._output.count, failed=self._errors.count
        )
        batch.usage = {
            key: tokens[key] for key in ("input_tokens", "output_tokens", "total_tokens")
        }
        batch.usage["input_tokens_details"] = {"cached_tokens": tokens["cached_tokens"]}
        batch.usage["output_tokens_details"] = {"reasoning_tokens": tokens["reasoning_tokens"]}

    async def _end(
        self,
        ending: Ending,
        problems: list[BatchProblem],
        count: Callable[[Batch], None] = lambda _: None,
    ) -> None:
        def end(batch: Batch) -> None:
            count(batch)
            batch.errors = BatchProblems(data=problems) if problems else None
            batch.turn("cancelled" if batch.status == "cancelling" else ending)

        await self._save(end)
        logger.info("The batch %s has ended as %s", self._batch.id, self._batch.status)

    async def _save(self, change: Callable[[Batch], None]) -> bool:
        """Whether there is room for more results."""
        self._batch, has_room = await self._store.change(self._batch.id, change)
        return has_room

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))


def _unwritable(error: OSError) -> RequestError:
    return storage_error(f"Its results cannot be written: {error.strerror}.")
