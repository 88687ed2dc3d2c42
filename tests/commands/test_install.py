"""From a wheel and from a git URL, in an environment with nothing else. It needs PyPI."""

import subprocess
import sys
import tomllib
import venv

import pytest
from packaging.specifiers import SpecifierSet

from tests.commands.shell import ROOT
from tests.live import SMOL

_PROGRAM = f"""
import importlib.resources, importlib.util, tokenmill
assert not importlib.util.find_spec("torch")
assert "site-packages" in tokenmill.__file__
assert (importlib.resources.files("tokenmill") / "py.typed").is_file()
print(tokenmill.load("{SMOL}").chat("What is the capital of France?", temperature=0))
"""


_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# Without an upper bound, every Python to come is claimed.
_CLAIMED = list(SpecifierSet(_PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30)))
_SYSTEMS = [
    "x86_64-manylinux_2_31",
    "aarch64-manylinux_2_31",
    "x86_64-pc-windows-msvc",
    "aarch64-apple-darwin",
]


def test_the_readme_and_the_makefile_claim_the_pythons_that_the_package_does():
    for name in ("README.md", "Makefile"):
        assert f"Python {_CLAIMED[0]} to {_CLAIMED[-1]}" in (ROOT / name).read_text("utf-8")


@pytest.mark.slow
def test_a_command_ends_quietly_where_processes_are_not_forked(shell):
    """As on macOS, and on Linux from Python 3.14 on."""
    spawning = "import multiprocessing as m, server.cli as c; m.set_start_method('spawn'); c.main()"
    _, errors = shell.run("rm", "./absent", status=1, program=[sys.executable, "-c", spawning])
    assert len(errors.splitlines()) == 1, errors


@pytest.mark.install
@pytest.mark.parametrize("system", _SYSTEMS)
def test_every_claimed_python_has_wheels_of_all_dependencies(shell, system):
    shell.environment |= {"MACOSX_DEPLOYMENT_TARGET": "14.0", "UV_PYTHON_DOWNLOADS": "never"}
    resolve = [sys.executable, "-m", "uv", "pip", "compile", "--only-binary", ":all:"]
    for python in _CLAIMED:
        target = ("--python-version", python, "--python-platform", system)
        assert "onnxruntime==" in shell.run(ROOT / "pyproject.toml", *target, program=resolve)[0]


@pytest.mark.install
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
