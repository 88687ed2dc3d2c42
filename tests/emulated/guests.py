"""Installs Python for Arm under qemu, and for Windows under wine. Both come from conda-forge."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from huggingface_hub.constants import HF_HOME

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".venv/emulated"
EXACT, CONVERTED = FOLDER / "exact.npy", FOLDER / "converted"
_PYTHON = "{}.{}".format(*sys.version_info)  # The same as here, which can then compile its modules.
_FOR_TESTS = ["hypothesis", "jiwer", "jsonschema", "openai", "pytest", "pytest-xdist"]
_NATIVE = "tests/engines/native/test_{}.py"
_SERVER = "tests/server/test_{}.py"
_TESTS = [
    *map(_NATIVE.format, ("code", "formats", "targets")),
    "tests/emulated",
    "tests/engines/test_system.py",
    "tests/engines/test_conformance.py",
    *map(_NATIVE.format, ("threads", "guard", "quantizer", "kernels", "families")),
    _NATIVE.format("whisper") + "::test_logits_and_attention_equal_transformers[turbo]",
    *("-m", "(emulated_too or not slow) and not optimum"),
]
_ON_ANY_SYSTEM = "compiles_for_each_system or missing_and_older_keys or is_refused_by_name"


class Guest(NamedTuple):
    name: str
    python: list
    environment: dict
    tests: list


def arm():
    qemu = _from_conda("qemu", "qemu-execve-aarch64", "sysroot_linux-aarch64")
    python = _from_conda("arm", "--platform", "linux-aarch64", f"python={_PYTHON}")
    # Later builds of torch for Arm bring CUDA along.
    _install(python / f"lib/python{_PYTHON}", "aarch64-manylinux_2_34", "torch==2.9.1")
    emulator = qemu / "bin/qemu-execve-aarch64"
    environment = _environment(
        QEMU_EXECVE=emulator,
        QEMU_LD_PREFIX=qemu / "aarch64-conda-linux-gnu/sysroot",
        PYTHONPATH=ROOT,
    )
    # The other engines' kernels are not ours, and take long here.
    others = "(test_conformance and not native) or (adds_context and (onnx or torch))"
    tests = [*_TESTS, "-p", "tests.emulated.shares", "-k", f"not ({_ON_ANY_SYSTEM} or {others})"]
    cpus = {"sdot": "neoverse-n1", "smmla": "max,sve=off,sme=off,pauth=off"}
    return [
        Guest(
            name,
            [emulator, python / "bin/python"],
            environment | {"QEMU_CPU": cpu, "EXPECTED_TARGET": f"NEON {name}", "SHARE": str(share)},
            tests,
        )
        for share, (name, cpu) in enumerate(cpus.items())
    ]


def windows():
    wine = _wine()
    python = _from_conda("windows", "--platform", "win-64", f"python={_PYTHON}")
    _install(python / "Lib", "windows", "torch")
    # Since Python 3.12, `platform` asks a service that wine lacks.
    (python / "Lib/sitecustomize.py").write_text('import sys\nsys.modules["_wmi"] = None\n')
    environment = _environment(
        WINEPREFIX=FOLDER / "wine", WINEDEBUG="-all", KMP_AFFINITY="disabled",
        WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
        PYTHONPATH=f"Z:{ROOT}", HF_HOME=f"Z:{HF_HOME}",
    )  # fmt: skip
    library = FOLDER / "wine/drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        subprocess.run([wine, "winecfg", "-v", "win10"], env=environment, check=True)
    if not library.exists():  # Before wine 9.
        _forward_random_numbers(library)
    # Under wine, torch's stepwise runner crashes in the heap after some generations.
    tests = [*_TESTS, "tests/engines/test_store.py", "tests/engines/audio/test_decoding.py"]
    tests += [f"tests/commands/test_{name}.py" for name in ("tables", "launch")]
    tests += map(_SERVER.format, ("data", "batches", "reloading", "variants"))
    tests += [_SERVER.format("documents") + "::test_a_file_is_its_text_whether_inline_or_stored"]
    tests += ["-k", f"not ({_ON_ANY_SYSTEM} or stepwise)"]
    tests += ["--numprocesses", "2", "--dist", "loadfile"]
    tests += ["-o", "faulthandler_timeout=200", "-o", "faulthandler_exit_on_timeout=true"]
    return [Guest("windows", [wine, python / "python.exe"], environment, tests)]


GUESTS = {"arm": arm, "windows": windows}


def _environment(**own):
    kept = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    offline = {"HF_HOME": HF_HOME, "HF_HUB_OFFLINE": "1"}
    return kept | {name: str(value) for name, value in (offline | own).items()}


def _from_conda(name, *packages):
    if not (tool := shutil.which("micromamba")):
        sys.exit("This needs micromamba on the PATH.")
    if not (done := FOLDER / name / "created").exists():
        command = [tool, "create", "--quiet", "--yes", "--prefix", done.parent]
        subprocess.run(
            [*command, "--override-channels", "-c", "conda-forge", *packages], check=True
        )
        done.touch()
    return done.parent


def _install(library, platform, torch):
    """Only wheels, as a user would get them. pip would read markers for this system."""
    done = library / "installed"
    if done.exists() and done.stat().st_mtime > (ROOT / "pyproject.toml").stat().st_mtime:
        return
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs"]
    command += ["--target", library / "site-packages", "--python-platform", platform]
    command += ["--only-binary", ":all:", "--no-binary", "tokenmill", "--editable", ROOT]
    subprocess.run([*command, torch, *_FOR_TESTS], check=True)
    compileall.compile_dir(library, quiet=2, workers=0)
    done.touch()


def _wine():
    def found():
        return shutil.which("wine64", path="/usr/lib/wine") or shutil.which("wine")

    if not found() and shutil.which("apt-get") and os.geteuid() == 0:
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(
            ["apt-get", "install", "-yqq", "--no-install-recommends", "wine", "wine64"], check=True
        )
    return found() or sys.exit("This needs wine. On Debian: sudo apt-get install wine wine64")


def _forward_random_numbers(library):
    """Every extension in Rust wants this function, which wine has under an older name."""
    tools, empty = _from_conda("linker", "llvm-tools", "lld") / "bin", FOLDER / "empty.obj"
    assemble = [tools / "llvm-mc", "-filetype=obj", "-triple=x86_64-pc-windows-msvc", "-o", empty]
    subprocess.run(assemble, input=b"", check=True)
    options = ["/dll", "/noentry", "/noimplib", "/export:ProcessPrng=advapi32.SystemFunction036"]
    subprocess.run([tools / "lld-link", empty, *options, f"/out:{library}"], check=True)
