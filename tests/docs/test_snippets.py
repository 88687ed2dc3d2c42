"""The manual's commands and programs, as they stand but for their ports: `make test-docs`."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from PIL import Image

from tests import pdfs, sounds
from tests.commands.shell import Shell
from tests.docs.manual import ROOT, to_run
from tests.live import Server, running_server

pytestmark = pytest.mark.docs

MODELS = (
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "openai/whisper-small",
    "rhasspy/piper-voices",
)
# curl's own status says nothing of a refusal.
BASH = ["bash", "-e", "-o", "pipefail", "-c"]
STRICT_CURL = 'curl() { command curl --silent --show-error --fail-with-body --noproxy "*" "$@"; }'


@pytest.fixture(scope="module")
def server(cache_dir):
    config = f"threads: auto\nallow_pull_and_delete: true\nmodels: {{{', '.join(MODELS)}}}"
    with running_server(
        config=config, cache_dir=cache_dir, env={"TOKENMILL_THREADS": "auto"}
    ) as own:
        yield own


@pytest.fixture
def shell(server, tmp_path, cache_dir):
    """In a clone, beside the files that the snippets name."""
    subprocess.run(["git", "clone", "--quiet", ROOT, folder := tmp_path / "clone"], check=True)
    Image.radial_gradient("L").save(folder / "photo.jpg")
    (folder / "report.pdf").write_bytes(
        pdfs.pdf(pdfs.line("The mill ground more grain this year."))
    )
    (folder / "talk.mp3").write_bytes(sounds.file_of(sounds.speech(), "mp3", "libmp3lame"))
    (folder / "in.csv").write_text("text\nThank you, it came early!\nI was charged twice.\n")
    own = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "STATE", "DATA", "BIN")}
    own |= {
        "PATH": os.pathsep.join(
            [own["XDG_BIN_HOME"], str(Path(sys.executable).parent), os.environ["PATH"]]
        ),
        "TOKENMILL_CACHE_DIR": str(cache_dir),
        "TOKENMILL_CONFIG": os.devnull,
        "TOKENMILL_PORT": server.url.rpartition(":")[2],
    }
    shell = Shell(folder, os.environ | own)
    for name in ("PYTHONPATH", "MAKEFLAGS", "ARGS"):
        shell.environment.pop(name, None)
    return shell


def commands_in(code):
    """A command goes on while a quote is open."""
    command = ""
    for line in code.splitlines(keepends=True):
        command += line
        if not subprocess.run([*BASH[:1], "-n", "-c", command], capture_output=True).returncode:
            yield command.strip()
            command = ""
    assert not command


def check_serves(shell, command):
    shell.environment, usual = shell.environment | {"TOKENMILL_PORT": "0"}, shell.environment
    script, log = re.sub(r"--port \d+", "--port 0", command), shell.folder / "log"
    with (
        log.open("w") as file,
        shell.start(
            script, program=BASH, stdout=file, stderr=file, start_new_session=True
        ) as process,
    ):
        try:
            (server := Server(process, log)).wait_for("is ready")
            port = server.wait_for(r"listening on \S+:(\d+)")[1]
            httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).raise_for_status()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    shell.environment = usual


@pytest.mark.parametrize("block", to_run("sh"), ids=str)
def test_commands(server, shell, block):
    for command in commands_in(block.code.replace("http://127.0.0.1:8000", server.url)):
        if re.search(r"(tokenmill|make) serve", command) and not command.endswith("# not run"):
            check_serves(shell, command)
        elif not (command.endswith("# not run") or command.startswith("make test ")):  # CI's own.
            print(*shell.run(f"{STRICT_CURL}\n{command}", program=BASH))


@pytest.mark.parametrize("block", to_run("python"), ids=str)
def test_programs(server, shell, block):
    code = block.code.replace("http://127.0.0.1:8000", server.url)
    output, _ = shell.run("-c", code, program=[sys.executable])
    print(output)
    assert output.strip() not in ("", "None") or "print(" not in code
