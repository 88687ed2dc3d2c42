import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from engines.system.threads import SharedThreads

T = TypeVar("T")

# Not the loop's own threads: requests need those, and its shutdown waits for them.
_THREADS = SharedThreads(32, "load")


async def in_background(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_THREADS.submit(work, *arguments))
