"""From a wheel and from a git URL, in an environment with nothing else. It needs PyPI."""

import subprocess
import sys
import venv

import pytest

from tests.commands.shell import ROOT
from tests.live import SMOL

pytestmark = pytest.mark.install

_PROGRAM = f"""
import importlib.resources, importlib.util, tokenmill
assert not importlib.util.find_spec("torch")
assert "site-packages" in tokenmill.__file__
assert (importlib.resources.files("tokenmill") / "py.typed").is_file()
print(tokenmill.load("{SMOL}").chat("What is the capital of France?", temperature=0))
"""


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_command_and_the_library_each_give_a_reply(shell, way):
    """The git URL has only what is committed."""
    del shell.environment["PYTHONPATH"]
    pip, source = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", shell.folder, ROOT], check=True)
        [source] = shell.folder.glob("*.whl")
    venv.create(folder := shell.folder / "venv")
    programs = folder / ("Scripts" if sys.platform == "win32" else "bin")
    shell.run("--python", folder, "install", "--no-compile", source, program=pip)
    asked = ("run", SMOL, "What is the capital of France?", "--temperature", 0)
    for output, errors in (
        shell.run(*asked, program=[programs / "tokenmill"]),
        shell.run("-c", _PROGRAM, program=[programs / "python"]),
    ):
        assert "Paris" in output
        assert all("%" in line for line in errors.splitlines()), errors  # Only progress.
