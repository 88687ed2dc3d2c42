"""Starts `tokenmill serve` or a peer, and times its start."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import httpx
import psutil

from benchmarks.client import Client
from engines.options import ModelSpec


@dataclass(frozen=True)
class Launch:
    client: Client
    process: psutil.Process
    health_seconds: float
    first_token_seconds: float

    @property
    def megabytes(self) -> float:
        """Resident, now."""
        return float(self.process.memory_info().rss / 1e6)


@contextmanager
def launched(spec: ModelSpec, config: str = "") -> Iterator[Launch]:
    command = [str(Path(sys.executable).with_name("tokenmill")), "serve", spec.name]
    command += ["--engine", spec.engine, "--dtype", spec.dtype]
    with tempfile.NamedTemporaryFile("w") as file:
        print(config, file=file, flush=True)
        with launched_peer(command + ["--config", file.name] * bool(config), spec.name) as launch:
            yield launch


@contextmanager
def launched_peer(command: list[str], model: str = "") -> Iterator[Launch]:
    """Any server that takes a host and a port as we do."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    client = Client(f"http://127.0.0.1:{port}", model)
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as data:
        env = os.environ | {"TOKENMILL_DATA_DIR": data}  # And not the user's own.
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=env)
        try:
            _wait_for_health(client, process, log)
            health = time.perf_counter() - started
            first_token = client.ask("Hello.", max_tokens=1).first_token_at - started
            yield Launch(client, psutil.Process(process.pid), health, first_token)
        finally:
            process.terminate()
            process.wait()


def _wait_for_health(client: Client, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    while process.poll() is None:
        try:
            client.http.get("/health").raise_for_status()
            return
        except httpx.HTTPError:
            time.sleep(0.02)
    log.seek(0)
    sys.exit(log.read().decode())
