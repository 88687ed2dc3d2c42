"""Opens the port, preloads and runs until a signal."""

import asyncio
import ipaddress
import json
import logging
import math
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Self

import uvicorn
from sse_starlette.sse import AppStatus

from engines.errors import EngineError, ShuttingDownError
from engines.registry.registry import Registry
from engines.registry.startup import prepare_models
from engines.system import console
from engines.system.memory import use_one_heap
from engines.system.sockets import EVENT_LOOP
from engines.types import Task
from server.app import create_app, open_service
from server.batch.worker import Worker
from server.config.specs import Config
from server.http.address import listen, local_url, url
from server.http.connections import Connections, allow_many_connections
from server.monitoring.logs import use_format
from server.reloading import Reloader

logger = logging.getLogger("tokenmill")

_LAST_EVENT_SECONDS = 3  # For clients to read it.
_EXAMPLES: dict[Task, tuple[str, dict[str, object]]] = {
    "generation": ("chat/completions", {"messages": [{"role": "user", "content": "Hello!"}]}),
    "embedding": ("embeddings", {"input": "Hello!"}),
    "rerank": ("rerank", {"query": "Which animal purrs?", "documents": ["Dogs", "Cats"]}),
    "speech": ("audio/speech", {"input": "Hello!"}),
}


def run(config: Config) -> None:
    use_one_heap()
    server = HttpServer(config, _announce)
    use_format(config.settings.log_format)
    server.run([server.listener])
    if server.failure:
        raise server.failure


def _announce(server: "HttpServer", config: Config, task: Task) -> None:
    settings = config.settings
    address, port = server.listener.getsockname()[:2]
    print(
        _greeting(address, port, config.models[0].name, task, bool(settings.api_keys)), flush=True
    )
    if not (server.is_loopback or settings.api_keys):
        logger.warning(
            "Warning: anyone who can reach port %d can use this server. "
            "To ask for a key, give --api-key.",
            port,
        )
    host = server.registry.memory.host
    logger.info(
        "Config file: %s. API keys: %s. "
        "Memory for models: %d MB, of which up to %d MB for the KV cache.",
        config.file or "none",
        len(settings.api_keys) or "none needed",
        host.room() / 1e6,
        min(host.cache_limit, host.room()) / 1e6,
    )


class HttpServer(uvicorn.Server):
    """Its port is open from the start."""

    def __init__(
        self, config: Config, announce: Callable[[Self, Config, Task], None] = lambda *_: None
    ) -> None:
        """It is announced once its models have been found."""
        self._announce = partial(announce, self, config)
        settings, self._reloader = config.settings, Reloader(open_service(config))
        self._worker = Worker(lambda: self._reloader.service)
        self.listener = listen(settings.host, settings.port, settings.max_stall_time)
        self.is_loopback = ipaddress.ip_address(self.listener.getsockname()[0]).is_loopback
        app = create_app(lambda: self._reloader.service, loopback=self.is_loopback)
        self._connections = Connections(app, settings.max_stall_time)
        options = uvicorn.Config(
            self._connections,
            log_level="warning",
            lifespan="off",
            http=self._connections.protocol,  # type: ignore[arg-type]  # It is only called.
            ws="none",
            loop=EVENT_LOOP,
            timeout_graceful_shutdown=math.ceil(settings.shutdown_time + _LAST_EVENT_SECONDS),
        )
        super().__init__(options)
        # Otherwise a signal ends streams quietly, before they can say why.
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
        self._listed = config.models
        self._grace = settings.shutdown_time
        self._is_draining = False
        self.failure: EngineError | None = None

    @property
    def registry(self) -> Registry:
        return self._reloader.service.registry

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        allow_many_connections(asyncio.get_running_loop())
        await super().startup(sockets)
        self._preparing = asyncio.create_task(self._prepare_models())
        self._working = asyncio.create_task(self._worker.run())
        self._reloading = asyncio.create_task(self._reloader.run())

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            os._exit(128 + sig)
        if sig in console.DRAINING_SIGNALS:
            self._is_draining = self.should_exit = True
        else:  # Whoever presses Ctrl-C does not want to wait.
            super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.registry.residents.is_closing = True
        self._reloading.cancel()
        self._connections.drop_uploads()
        self._working.cancel()  # Its batches go on at the next start.
        if self._is_draining:
            logger.info(
                "Stopping. Replies have %g s to end; a second signal ends them now.", self._grace
            )
        connections_closed = asyncio.create_task(super().shutdown(sockets))
        await asyncio.wait([connections_closed], timeout=self._grace * self._is_draining)
        await asyncio.wait([self._working, self._reloading])
        await self.registry.close()
        await connections_closed

    async def _prepare_models(self) -> None:
        try:
            with suppress(ShuttingDownError):
                await prepare_models(self.registry, self._listed, self._announce)
        except EngineError as error:
            self.failure, self.should_exit = error, True


def _greeting(address: str, port: int, model: str, task: Task, needs_key: bool) -> str:
    variable = console.variable("KEY")
    key = f' -H "Authorization: Bearer {variable}"' if needs_key else ""
    if task == "transcription":
        route = "audio/transcriptions"
        sent = f"-F {console.quoted(f'model={model}')} -F file=@speech.wav"
    else:
        route, fields = _EXAMPLES[task]
        sent = f"-d {console.quoted(json.dumps({'model': model, **fields}))}"
        sent += " -o hello.mp3" * (task == "speech")
    return (
        f"Tokenmill is listening on {url(address, port)}. Open that in a browser, or try:\n\n"
        f"  curl {local_url(address, port)}/v1/{route}{key} {sent}\n"
    )
