"""Opens the port, loads the first model and runs until a signal."""

import asyncio
import errno
import ipaddress
import json
import logging
import shlex
import socket
from contextlib import suppress

import uvicorn
from sse_starlette.sse import AppStatus

from engines.errors import EngineError, FetchError, NoSuchSourceError, ShuttingDownError
from engines.machine import default_cache_memory
from engines.registry import Registry
from server.app import create_app
from server.config.load import Config
from server.config.problems import ConfigError

logger = logging.getLogger("tokenmill")

_SHUTDOWN_SECONDS = 3  # For clients to read their last event.


def serve(config: Config) -> None:
    settings = config.settings
    cache_memory = settings.kv_cache_memory or default_cache_memory()
    registry = Registry(config.models, cache_memory)
    listener = _listen(settings.host, settings.port)
    address, port = listener.getsockname()[:2]
    app = create_app(registry, settings, loopback=ipaddress.ip_address(address).is_loopback)
    print(_greeting(address, port, registry.names[0]), flush=True)
    logger.info(
        "Config file: %s. KV cache: up to %d MB.", config.file or "none", cache_memory / 1e6
    )

    # Otherwise a signal ends streams quietly, before they can say why.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    options = uvicorn.Config(
        app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    server = _Server(options, registry)
    server.run([listener])
    if server.failure:
        raise server.failure


class _Server(uvicorn.Server):
    def __init__(self, options: uvicorn.Config, registry: Registry) -> None:
        super().__init__(options)
        self._registry = registry
        self.failure: EngineError | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._preparing = asyncio.create_task(self._prepare_models())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._registry.close()
        await super().shutdown(sockets)

    async def _prepare_models(self) -> None:
        first, *others = self._registry.names
        try:
            with suppress(ShuttingDownError):
                await asyncio.gather(self._load(first), *map(self._check, others))
        except EngineError as error:
            self.failure, self.should_exit = error, True

    async def _load(self, name: str) -> None:
        async with self._registry.lease(name):
            pass

    async def _check(self, name: str) -> None:
        """A mistyped model stops the server now. One that is out of reach may come back."""
        try:
            await self._registry.check_source(name)
        except NoSuchSourceError:
            raise
        except FetchError as error:
            logger.warning("%s", error)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            problem = f"Port {port} is in use. Stop what is using it, or pick another with --port."
        elif code == errno.EACCES:
            problem = f"Port {port} needs privileges. Pick one above 1023 with --port."
        else:
            problem = f"Cannot listen on {host!r}. Give --host an address of this machine."
        raise ConfigError(problem) from error
    # Connections inherit this. Without it, a token waits for the last one to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _greeting(address: str, port: int, model: str) -> str:
    def url(host: str) -> str:
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    local = url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address))
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello!"}]})
    return (
        f"Tokenmill is listening on {url(address)}. Try:\n\n"
        f"  curl {local}/v1/chat/completions -d {shlex.quote(body)}\n"
    )
