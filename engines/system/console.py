"""The terminal: its encoding, its signals and its shell."""

import io
import shlex
import signal
import subprocess
import sys

if sys.platform == "win32":
    DRAINING_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
    """No other program can send the first one there."""

    def quoted(word: str) -> str:
        """For cmd."""
        return subprocess.list2cmdline([word])

    def variable(name: str) -> str:
        return f"%{name}%"

else:
    DRAINING_SIGNALS = (signal.SIGTERM,)

    def quoted(word: str) -> str:
        return shlex.quote(word)

    def variable(name: str) -> str:
        return f"${name}"


def use_utf8() -> None:
    """Pipes and files on Windows get an old code page, in which most replies cannot be written."""
    for stream in (sys.stdin, sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def allow_colours() -> None:
    """Windows' older console shows escape codes as text unless it is told."""
    if sys.platform == "win32":
        import colorama

        colorama.just_fix_windows_console()
