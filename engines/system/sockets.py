"""How connections are accepted, how many there may be, and for how long one may stall."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

DROPS_STALLED_READERS = sys.platform == "linux"
_MOST_FILES_OF_MACOS = 10240  # It states no limit, and refuses more.


def allow_many_files() -> None:
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(most, _MOST_FILES_OF_MACOS) if sys.platform == "darwin" else most
        with suppress(ValueError, OSError):
            if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def drop_stalled_readers(listener: socket.socket, seconds: float) -> None:
    """Where the system can. It then also frees all that waits for them."""
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * seconds))


if sys.platform == "win32":
    EVENT_LOOP = f"{__name__}:_event_loop"
    """As uvicorn names them."""
    _HANG_UPS = (64, 1236, 10053, 10054)

    def is_hang_up(error: BaseException | None) -> bool:
        """One that the event loop would log, though nothing is wrong."""
        return isinstance(error, OSError) and error.winerror in _HANG_UPS

    class _Proactor(asyncio.IocpProactor):
        """asyncio's closes the port for good if a client hangs up while it is being accepted."""

        def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
            return asyncio.ensure_future(self._accept_next(listener))

        async def _accept_next(self, listener: socket.socket) -> Any:
            while True:
                try:
                    return await super().accept(listener)
                except OSError as error:
                    if not is_hang_up(error):
                        raise

    def _event_loop() -> asyncio.AbstractEventLoop:
        return asyncio.ProactorEventLoop(_Proactor())

else:
    EVENT_LOOP = "auto"

    def is_hang_up(error: BaseException | None) -> bool:
        return False
