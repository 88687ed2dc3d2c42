import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def after_fork(reset: Callable[[], object]) -> None:
    """A child has none of its parent's threads, and finds each lock as they left it."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


class SharedThreads(Executor):
    """A module's thread pool. A plain one would leave a forked child's work to dead threads."""

    def __init__(self, count: int, name: str) -> None:
        def renew() -> None:
            self._pool = ThreadPoolExecutor(count, name)

        renew()
        after_fork(renew)

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        return self._pool.submit(work, *arguments, **options)
