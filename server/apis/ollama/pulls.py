"""The pulls that callers have asked for: one for each model, however many ask."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from engines.errors import RequestError
from engines.files.progress import Progress
from engines.loading.memory import Memory
from engines.options import ModelSpec
from server import storage

logger = logging.getLogger("tokenmill")

# A pull can take hours, so it holds none of the threads that load models.
_THREADS = ThreadPoolExecutor(2, "pull")


@dataclass
class _Pull:
    work: asyncio.Future[object]
    followers: set[asyncio.Queue[Progress | None]] = field(default_factory=set)


_running: dict[str, _Pull] = {}
_deleting: list[ModelSpec] = []


@contextmanager
def held_off(spec: ModelSpec) -> Iterator[None]:
    """While a model is deleted, no pull may write its files."""
    if any(storage.covers(spec, name) for name in _running):
        raise _busy(spec, "pulled")
    _deleting.append(spec)
    try:
        yield
    finally:
        _deleting.remove(spec)


def _busy(spec: ModelSpec, doing: str) -> RequestError:
    message = f"{spec.name} is being {doing}. Try again when that has ended."
    return RequestError("model_busy", message, "model")


async def follow(spec: ModelSpec, memory: Memory) -> AsyncIterator[Progress]:
    """The pull goes on if its followers leave."""
    if any(storage.covers(doomed, spec.name) for doomed in _deleting):
        raise _busy(spec, "deleted")
    pull = _running.get(spec.name) or _start(spec, memory)
    updates = asyncio.Queue[Progress | None]()
    pull.followers.add(updates)
    try:
        while progress := await updates.get():
            yield progress
        pull.work.result()
    finally:
        pull.followers.discard(updates)


def _start(spec: ModelSpec, memory: Memory) -> _Pull:
    loop = asyncio.get_running_loop()

    def publish(progress: Progress | None) -> None:
        for follower in pull.followers:
            follower.put_nowait(progress)

    def report(progress: Progress) -> None:
        loop.call_soon_threadsafe(publish, progress)

    def end(work: asyncio.Future[object]) -> None:
        del _running[spec.name]
        if not work.cancelled() and (error := work.exception()):
            logger.warning("%s", error)
        publish(None)

    pull = _Pull(loop.run_in_executor(_THREADS, storage.pull, spec, memory, report))
    pull.work.add_done_callback(end)
    _running[spec.name] = pull
    return pull
