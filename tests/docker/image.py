"""Runs an image by its own settings, as `inspect` gives them."""

import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.docker import network
from tests.docker.drivers import new_name
from tests.live import Server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Container(Server):
    def __init__(self, process, log_path, driver, name, options):
        super().__init__(process, log_path)
        self._driver, self._name, self._options = driver, name, options

    def run(self, *command):
        line = self._driver.exec_line(self._name, self._options, command)
        return subprocess.run(line, capture_output=True, text=True, timeout=300)

    def terminate(self):
        self._driver.terminate(self._name, self.process)


class Image:
    def __init__(self, driver, name):
        self._driver, self._name = driver, name
        self.config = driver.config(name)
        [self.data] = self.config["Volumes"]
        kind, *command = self.config["Healthcheck"]["Test"]
        self.health_check = {"CMD": [], "CMD-SHELL": ["/bin/sh", "-c"]}[kind] + command

    def new_volume(self):
        return self._driver.new_volume(self._name, self.data)

    @contextmanager
    def started(self, command, options=()):
        """In a new container. Both tools pass on its exit status."""
        line = self._driver.run_line(name := new_name(), self._name, options, command)
        with (
            tempfile.NamedTemporaryFile() as log,
            subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
        ):
            try:
                yield Container(process, Path(log.name), self._driver, name, options)
            finally:
                if process.poll() is None:  # No tool can pass on SIGKILL.
                    for child in psutil.Process(process.pid).children(recursive=True):
                        with suppress(psutil.NoSuchProcess):
                            child.kill()
                    process.kill()
                self._driver.remove(name)

    @contextmanager
    def serving(self, *arguments, port, volume, options=()):
        options = [*options, *self._driver.port_options(port), *network.run_options()]
        options += ["--volume", f"{volume}:{self.data}"]
        with self.started([*self.config["Entrypoint"], *arguments], options) as container:
            container.wait_for("is ready")
            container.connect(port=port)
            with container.http, container.client:
                yield container
