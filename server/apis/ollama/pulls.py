"""The pulls that callers have asked for: one for each model, however many ask."""

import asyncio
import logging
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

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


def under_way() -> list[str]:
    return list(_running)


async def follow(spec: ModelSpec, memory: Memory) -> AsyncIterator[Progress]:
    """The pull goes on if its followers leave."""
    pull, updates = (
        _running.get(spec.name) or _start(spec, memory),
        asyncio.Queue[Progress | None](),
    )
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
