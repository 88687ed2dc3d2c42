"""Sound is decoded and encoded beside the event loop."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import Executor
from typing import TypeVar

from engines.system.threads import SharedThreads

T = TypeVar("T")

# Few, since each holds the GIL for most of its time, and streams wait for that.
_THREADS = SharedThreads(2, "audio")


async def pieces_of(source: Generator[T], threads: Executor = _THREADS) -> AsyncGenerator[T]:
    """Each is made when it is asked for. None may be None."""
    making = threads.submit(next, source, None)
    try:
        while (piece := await asyncio.wrap_future(making)) is not None:
            yield piece
            making = threads.submit(next, source, None)
    finally:
        making.add_done_callback(lambda _: source.close())  # Not while it runs.
