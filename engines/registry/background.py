import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

# Not the loop's own threads: requests need those, and its shutdown waits for them.
_THREADS = ThreadPoolExecutor(32, "load")


async def in_background(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_THREADS.submit(work, *arguments))
