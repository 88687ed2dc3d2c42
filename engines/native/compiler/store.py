"""Compiled kernels on disk, so that a start compiles nothing that an earlier one has."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llvmlite
import psutil
from llvmlite import binding

import engines
from engines.system.private_files import read_sealed, write_sealed

_KEPT_VERSIONS = 4


class Compiled(NamedTuple):
    callees: list[str]
    object_code: bytes


def compiler_version() -> str:
    """Changes with LLVM, and with any source that could change what a kernel computes."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {binding.llvm_version_info}".encode())
    digest.update(binding.get_process_triple().encode())
    started = psutil.Process().create_time()
    for file in sorted(Path(engines.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
        if started < file.stat().st_mtime <= time.time():  # What runs here may be its predecessor.
            digest.update(f"{os.getpid()} {started}".encode())
    return digest.hexdigest()[:16]


class KernelStore:
    """By symbol, which names the instruction set too. Whatever goes wrong here is a miss."""

    def __init__(self, cache_dir: Path) -> None:
        self.version = compiler_version()
        self._folder = cache_dir / "kernels" / self.version

    def has(self, symbol: str) -> bool:
        return os.path.isfile(self._folder / symbol)  # noqa: PTH113  Path's may raise.

    def get(self, symbol: str) -> Compiled | None:
        if (content := read_sealed(self._folder / symbol)) is None:
            return None
        callees, _, object_code = content.partition(b"\n")
        return Compiled(callees.decode().split(), object_code)

    def put(self, symbol: str, compiled: Compiled) -> None:
        with suppress(OSError):
            if not self._folder.is_dir():
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._remove_old_versions()
            callees = " ".join(compiled.callees).encode()
            write_sealed(self._folder / symbol, callees + b"\n" + compiled.object_code)

    def note(self, name: str) -> None:
        """From then on, it `has` that name."""
        self.put(name, Compiled([], b""))

    def _remove_old_versions(self) -> None:
        """A few stay, since several installations may share the folder."""
        for folder in sorted(self._folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT_VERSIONS]:
            shutil.rmtree(folder)
