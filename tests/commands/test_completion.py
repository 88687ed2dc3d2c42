"""Tab, in real shells on a pseudo-terminal."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.commands.shell import _LOGIN, Terminal
from tests.live import TOKENMILL

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(tokenmill completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -u; eval "$(tokenmill completion zsh)"'),
    "fish": (["--no-config"], "tokenmill completion fish | source"),
}
ODD = "odd $(touch ran) 'q'|q4"
CONFIG = f"""
models:
  windmill: {{source: owner/a, aliases: ["*"]}}
  "{ODD}": owner/b
  "tagged:7b": owner/c
"""
COMPLETED = {
    "lau\top\t": "[launch][opencode]",
    "run wind\t--max-t\t5": "[run][windmill][--max-tokens][5]",
    "serve --engine nat\t--dtype=fp3\t": "[serve][--engine][native][--dtype=fp32]",
    "transcribe my\t--format v\t": "[transcribe][my talk.mp3][--format][vtt]",
    "run ./fol\tm\t": "[run][./folder/model.gguf]",
    "launch aider --model od\t": f"[launch][aider][--model][{ODD}]",
    "rm tagged:\t": "[rm][tagged:7b]",
    "stop --config folder/ot\tels\t": "[stop][--config][folder/other.yaml][elsewhere]",
    "serve --port my\t": "[serve][--port][my]",
}
_LISTING_IMPORTS = [sys.executable, "-X", "importtime", "-c", "import server.cli as c; c.main()"]
# Unless a shell is asking, it shows the words that it was given.
_SPY = f"""#!/bin/sh
if [ -n "$_ARGCOMPLETE" ] || [ "$1" = completion ]; then exec "{TOKENMILL}" "$@"; fi
printf '[%s]' "$@"; echo " were given"
"""


@contextmanager
def in_terminal(shell, *command):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (40, 200))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    try:
        with shell.start(*command, program=[sys.executable, "-c", _LOGIN], **streams) as process:
            os.close(theirs)
            yield Terminal(ours, process)
    finally:
        os.close(ours)


def offered(shell, line):
    """As argcomplete's scripts ask."""
    file = shell.folder / "offered"
    shell.environment |= {"_ARGCOMPLETE": "1", "_ARGCOMPLETE_STDOUT_FILENAME": str(file)}
    shell.environment |= {"COMP_LINE": line, "COMP_POINT": str(len(line))}
    _, errors = shell.run(program=_LISTING_IMPORTS)
    return file.read_text().split(), errors


def test_commands_are_completed_without_the_heavy_imports(shell):
    words, imported = offered(shell, "tokenmill c")
    assert {"chat", "check", "completion"} <= {*words}
    assert "argcomplete" in imported
    assert "pydantic" not in imported


def test_no_other_start_imports_the_library(shell):
    _, imported = shell.run("--help", program=_LISTING_IMPORTS)
    assert "server.arguments" in imported
    assert "argcomplete" not in imported


@pytest.mark.slow
def test_another_programs_config_spoils_neither_the_script_nor_a_tab(shell):
    (shell.folder / "config.yaml").write_text("colour: red")
    assert "complete" in shell.run("completion", "bash")[0]
    words, errors = offered(shell, "tokenmill run conf")
    assert words == ["config.yaml"]
    assert "Traceback" not in errors


@pytest.mark.slow
@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_commands_flags_choices_files_and_models(shell, name):
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    files = {"config.yaml": CONFIG, "folder/other.yaml": "models: {elsewhere: owner/d}"}
    files |= {"my talk.mp3": "", "folder/model.gguf": "", "bin/tokenmill": _SPY}
    for path, text in files.items():
        (file := Path(shell.folder, path)).parent.mkdir(exist_ok=True)
        file.write_text(text)
    (shell.folder / "bin/tokenmill").chmod(0o700)
    shell.environment |= {"HOME": str(shell.folder), "TERM": "xterm"}
    shell.environment["PATH"] = f"{shell.folder / 'bin'}:{os.environ['PATH']}"
    flags, set_up = SHELLS[name]
    with in_terminal(shell, program, *flags) as terminal:
        terminal.type(f"{set_up}; tokenmill ready\r")
        terminal.expect("were given")
        for typed, words in COMPLETED.items():
            start = len(terminal.screen)
            terminal.type(f"tokenmill {typed}\r")
            terminal.expect("were given")
            assert f"{words} were given" in terminal.screen[start:].decode()
    assert not (shell.folder / "ran").exists()
