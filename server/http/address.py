"""The server's port, and the URLs that reach it."""

import errno
import socket

from engines.system.sockets import drop_stalled_readers
from server.config.problems import ConfigError


def listen(host: str, port: int, stall_seconds: float) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            problem = f"Port {port} is in use. Stop what is using it, or pick another with --port."
        elif code == errno.EACCES and port < 1024:
            problem = f"Port {port} needs privileges. Pick one above 1023 with --port."
        elif code == errno.EACCES:
            problem = f"The system keeps port {port} for other uses. Pick another with --port."
        else:
            problem = f"Cannot listen on {host!r}. Give --host an address of this machine."
        raise ConfigError(problem) from error
    # Connections inherit this. Without it, a token waits for the last one to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    drop_stalled_readers(listener, stall_seconds)
    return listener


def url(host: str, port: int) -> str:
    return f"http://[{host.strip('[]')}]:{port}" if ":" in host else f"http://{host}:{port}"


def local_url(host: str, port: int) -> str:
    return url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
