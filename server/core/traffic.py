"""Whether anybody is waiting for an answer. A batch's requests run only while nobody is."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Traffic:
    def __init__(self) -> None:
        self._live = 0
        self._quiet = asyncio.Event()
        self.on_load: set[Callable[[], object]] = set()
        """They let go of their models, whose memory a live request's own may need."""

    def is_busy(self) -> bool:
        """Any thread may ask."""
        return self._live > 0

    async def until_quiet(self) -> None:
        while self._live:
            await self._quiet.wait()

    @contextmanager
    def live(self, *, loads: bool) -> Iterator[None]:
        self._live += 1
        self._quiet.clear()
        for give_way in list(self.on_load) if loads else ():
            give_way()
        try:
            yield
        finally:
            self._live -= 1
            if not self._live:
                self._quiet.set()
