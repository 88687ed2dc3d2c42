"""The command, with scripted models, behind pipes or in a real pseudo-terminal."""

import os
import re
import select
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_COMMAND = [sys.executable, "-m", "tests.scripted"]
# A terminal sends Ctrl-C's signal only to the session that it controls.
_LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
_PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


class Shell:
    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment | {"PYTHONPATH": str(ROOT)}

    @contextmanager
    def start(self, *arguments, program=_COMMAND, **streams):
        line, options = [*program, *map(str, arguments)], _PIPES | streams
        with subprocess.Popen(line, cwd=self.folder, env=self.environment, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, piped=b"", status=0, **options):
        """Its output and its errors."""
        with self.start(*arguments, **options) as process:
            output, errors = (text.decode() for text in process.communicate(piped, timeout=600))
        assert process.returncode == status, errors
        assert "Traceback" not in errors, errors
        return output, errors

    def failure(self, *arguments, **options):
        return self.run(*arguments, status=1, **options)[1].splitlines()[-1]

    @contextmanager
    def terminal(self, *arguments):
        termios = pytest.importorskip("termios")
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, (40, 200))
        self.environment |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        program = [sys.executable, "-c", _LOGIN, *_COMMAND]
        try:
            with self.start(
                *arguments, program=program, **dict.fromkeys(_PIPES, theirs)
            ) as process:
                os.close(theirs)
                yield Terminal(ours, process)
        finally:
            os.close(ours)


class Terminal:
    def __init__(self, handle, process):
        self._handle, self._process = handle, process
        self.screen, self._seen = b"", 0

    def type(self, keys):
        os.write(self._handle, keys.encode())

    def say(self, keys):
        """Once the editor waits, which it shows by asking for pastes to be marked."""
        self.expect(r"\x1b\[\?2004h")
        self.type(f"{keys}\r")

    def expect(self, pattern):
        """After what was last expected."""
        deadline = time.monotonic() + 60
        while not (found := re.compile(pattern.encode()).search(self.screen, self._seen)):
            assert self._read() and time.monotonic() < deadline, self.screen[-2000:]
        self._seen = found.end()

    def status(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, self.screen[-2000:]
        assert b"Traceback" not in self.screen
        return self._process.wait(60)

    def _read(self):
        """False once the program has ended."""
        if not select.select([self._handle], [], [], 1)[0]:
            return True
        with suppress(OSError):
            self.screen += (more := os.read(self._handle, 2**16))
            return bool(more)
        return False
