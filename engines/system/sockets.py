"""How many connections there may be, and for how long one may stall."""

import socket
import sys
from contextlib import suppress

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
