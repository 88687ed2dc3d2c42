"""The server's own work on its data: it starts stored batches, and sweeps out what has expired."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from filelock import Timeout

from engines.errors import RequestError
from server.apis.openai.batches.handlers import News
from server.apis.openai.batches.store import Batch, unfinished
from server.batch.job import Job, Places
from server.core.service import Service

logger = logging.getLogger("tokenmill")

_IDLE_SECONDS = 60
_AT_ONCE = 4  # Of one key's batches.


class Worker:
    def __init__(self, service: Callable[[], Service]) -> None:
        """`service` gives the one for a batch that begins, which keeps it to its end."""
        self._service, self._news = service, service().kept(News)
        self._jobs: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._not_before: dict[str, float] = {}
        self._places = Places(service())

    async def run(self) -> None:
        swept = -math.inf
        try:
            while True:
                self._news.has_come.clear()
                try:
                    if time.monotonic() >= swept + _IDLE_SECONDS:
                        swept = time.monotonic()
                        await self._service().data.sweep()
                    self._start(await self._service().data.read(unfinished))
                except RequestError:
                    pass  # The database has logged it.
                except Exception:
                    logger.exception("The stored batches cannot be read")
                with suppress(TimeoutError):
                    async with asyncio.timeout(swept + _IDLE_SECONDS - time.monotonic()):
                        await self._news.has_come.wait()
        finally:
            tasks = [task for _, task in self._jobs.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, batches: list[tuple[str, Batch]]) -> None:
        running = Counter(owner for owner, _ in self._jobs.values())
        for owner, batch in batches:
            is_due = running[owner] < _AT_ONCE and self._not_before.get(batch.id, 0) < time.time()
            if batch.id not in self._jobs and (is_due or batch.early_ending):
                running[owner] += 1
                self._jobs[batch.id] = owner, asyncio.create_task(self._work(owner, batch))

    async def _work(self, owner: str, batch: Batch) -> None:
        if (places := Places(service := self._service())).count != self._places.count:
            self._places = places
        job = Job(service, owner, batch, self._places, is_ours=batch.id in self._news.begun)
        has_ended = False
        try:
            await job.run()
            has_ended = True
        except Timeout:  # Another server is at it.
            pass
        except RequestError as error:
            logger.warning("The batch %s must wait. %s", batch.id, error)
        except Exception:
            logger.exception("The batch %s must wait", batch.id)
        finally:
            del self._jobs[batch.id]
        if has_ended:
            self._news.begun.discard(batch.id)
            self._not_before.pop(batch.id, None)
        else:
            self._not_before[batch.id] = time.time() + _IDLE_SECONDS / 2
        if has_ended or not batch.early_ending:  # Or it would be tried again without a pause.
            self._news.has_come.set()
