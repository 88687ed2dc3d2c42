"""The real server on a loopback port, on a thread of the test's own process.

It starts in milliseconds, since imports and compiled kernels are shared. Tests of signals, the
environment, memory or a log's silence need a process: see `live`.
"""

import logging
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from server.commands.serve import HttpServer
from server.config.load import load_config
from tests.live import Server


class _Running(Server):
    def __init__(self, thread, log_path):
        super().__init__(None, log_path)
        self._thread = thread

    def has_ended(self):
        return not self._thread.is_alive()


@contextmanager
def _logging_to(path):
    """It gets the lines of every server that runs meanwhile."""
    logger, handler = logging.getLogger("tokenmill"), logging.FileHandler(path, encoding="utf-8")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()


@contextmanager
def serving(*models, cache_dir, config="", ready=True, **flags):
    with tempfile.TemporaryDirectory() as folder:
        file, log = Path(folder, "config.yaml"), Path(folder, "log")
        file.write_text(config, "utf-8")
        flags = {"port": "0", "cache_dir": str(cache_dir), "threads": "1"} | flags
        flags.setdefault("data_dir", str(Path(folder, "data")))
        http = HttpServer(load_config(list(map(str, models)), flags, str(file)))
        thread = threading.Thread(target=http.run, args=[[http.listener]], daemon=True)
        server = _Running(thread, log)
        server.config_file = file
        with _logging_to(log):
            thread.start()
            try:
                server.connect(port=http.listener.getsockname()[1])
                with server.http, server.client:
                    if ready:
                        server.wait_for("is ready")
                    yield server
            finally:
                http.should_exit = True
                thread.join()
