"""Opens the port, preloads and runs until a signal."""

import asyncio
import ipaddress
import json
import logging
import shlex
import socket
from collections.abc import Sequence
from contextlib import suppress

import uvicorn
from sse_starlette.sse import AppStatus

from engines.errors import EngineError, ShuttingDownError
from engines.machine import use_one_heap
from engines.memory import Memory
from engines.options import ModelSpec
from engines.registry import Registry
from engines.startup import prepare_models
from server.address import listen, local_url, url
from server.app import create_app
from server.config.specs import Config

logger = logging.getLogger("tokenmill")

_SHUTDOWN_SECONDS = 3  # For clients to read their last event.


def run(config: Config) -> None:
    use_one_heap()
    settings = config.settings
    memory = Memory(settings.max_memory, settings.kv_cache_memory)
    catalog = config.catalog()
    registry = Registry(catalog, memory)
    listener = listen(settings.host, settings.port)
    address, port = listener.getsockname()[:2]
    app = create_app(registry, settings, loopback=ipaddress.ip_address(address).is_loopback)
    print(_greeting(address, port, catalog.listed[0].name), flush=True)
    logger.info(
        "Config file: %s. Memory for models: %d MB, of which up to %d MB for the KV cache.",
        config.file or "none",
        memory.host.room() / 1e6,
        min(memory.host.cache_limit, memory.host.room()) / 1e6,
    )

    # Otherwise a signal ends streams quietly, before they can say why.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    options = uvicorn.Config(
        app, log_level="warning", lifespan="off", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    server = _Server(options, registry, catalog.listed)
    server.run([listener])
    if server.failure:
        raise server.failure


class _Server(uvicorn.Server):
    def __init__(
        self, options: uvicorn.Config, registry: Registry, listed: Sequence[ModelSpec]
    ) -> None:
        super().__init__(options)
        self._listed = listed
        self._registry = registry
        self.failure: EngineError | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._preparing = asyncio.create_task(self._prepare_models())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._registry.close()
        await super().shutdown(sockets)

    async def _prepare_models(self) -> None:
        try:
            with suppress(ShuttingDownError):
                await prepare_models(self._registry, self._listed)
        except EngineError as error:
            self.failure, self.should_exit = error, True


def _greeting(address: str, port: int, model: str) -> str:
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hello!"}]})
    return (
        f"Tokenmill is listening on {url(address, port)}. Open that in a browser, or try:\n\n"
        f"  curl {local_url(address, port)}/v1/chat/completions -d {shlex.quote(body)}\n"
    )
