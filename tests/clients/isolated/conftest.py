import fcntl
import os
import socket
import struct
from pathlib import Path

import pytest

from tests.clients.conftest import CONFIG
from tests.live import running_server

collect_ignore = ["test_open_webui.py"]  # `make test-webui` installs it, and names the file.
SET_FLAGS, UP = 0x8914, 1


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "Run these with `make test-clients`."
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))


@pytest.fixture(scope="session")
def server(converted):
    """On Ollama's port, so that its clients need no setting at all."""
    env = {"HF_HOME": os.environ["TESTED_HF_HOME"], "HF_HUB_OFFLINE": "1", "TOKENMILL_THREADS": "2"}
    with running_server("--port", "11434", cache_dir=converted, config=CONFIG, env=env) as server:
        yield server
