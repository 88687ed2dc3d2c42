import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from engines.system.memory import trim_heap

T = TypeVar("T")

IDLE_SECONDS = 4.0
"""An idle pool's threads end within twice this time."""


def after_fork(reset: Callable[[], object]) -> None:
    """A child has none of its parent's threads, and finds each lock as they left it."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


class SharedThreads(Executor):
    """A module's thread pool. A plain one would leave a forked child's work to dead threads, and
    keep all the threads that its busiest moment needed.
    """

    def __init__(self, count: int, name: str) -> None:
        def renew() -> None:
            self._pool: ThreadPoolExecutor | None = None
            self._lock, self._unfinished, self._was_used = threading.Lock(), 0, False

        self._count, self._name = count, name
        renew()
        after_fork(renew)

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        with self._lock:
            if not self._pool:
                self._pool = ThreadPoolExecutor(self._count, self._name)
                if self._count > 1:  # A lone thread stays, with any state such as torch's team.
                    threading.Thread(target=self._end_when_idle, name="idle", daemon=True).start()
            future = self._pool.submit(work, *arguments, **options)
            self._unfinished += 1
        future.add_done_callback(self._note_end)
        return future

    def _note_end(self, _: Future[Any]) -> None:
        with self._lock:
            self._unfinished -= 1
            self._was_used = True

    def _end_when_idle(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            with self._lock:
                if self._pool and not (self._unfinished or self._was_used):
                    self._pool.shutdown(wait=False)
                    self._pool = None
                    break
                self._was_used = False
        trim_heap()  # Or what the burst has freed would stay until a model is next unloaded.
