"""Gives the terminal to another program, as if the user had started that one."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

if sys.platform == "win32":
    _LINE = "LAUNCHED_COMMAND"

    def hand_over(command: Sequence[str], environment: Mapping[str, str], scratch: Path) -> int:
        """Its exit status. No process can become another here, so the caller deletes `scratch`."""
        # The console tells the program too. SIG_IGN would be inherited.
        for interrupt in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(interrupt, lambda *_: None)
        line: str | Sequence[str] = command
        variables = {name.upper(): value for name, value in environment.items()}
        if Path(command[0]).suffix.lower() in (".bat", ".cmd"):  # As npm installs its commands.
            # cmd expands a line once, so a % that comes from a variable stays text.
            variables[_LINE] = " ".join(map(_for_batch_file, command))
            line = f'"{os.environ["COMSPEC"]}" /d /v:off /s /c "%{_LINE}%"'
        status = subprocess.call(line, env=variables)
        return status - 2**32 * (status >= 2**31)  # `_exit` takes it signed.

    def _for_batch_file(word: str) -> str:
        """cmd knows no backslash: only a doubled quote keeps & and | within the quotes."""
        if re.search("[\r\n]", word):
            raise OSError("A .cmd file takes no argument with a line break. Pipe that text in.")
        return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'

else:
    _SWEEP = 'while kill -0 "$1"; do sleep 1; done; rm -rf -- "$2"'

    def hand_over(command: Sequence[str], environment: Mapping[str, str], scratch: Path) -> int:
        """This process becomes the program. `scratch` is deleted when that ends, even if killed."""
        if any(scratch.iterdir()):
            subprocess.Popen(
                ["/bin/sh", "-c", _SWEEP, "sh", str(os.getpid()), scratch],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
                cwd="/",
                start_new_session=True,  # Out of reach of Ctrl-C, and of a closing terminal.
            )
        else:
            scratch.rmdir()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(command[0], list(command), environment)
