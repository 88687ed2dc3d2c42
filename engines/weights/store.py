"""The cache of converted models. An entry appears whole, by a rename, or not at all."""

import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from engines.errors import FetchError, LoadError
from engines.files.model_files import ModelFiles
from engines.system.files import DISK_IS_FULL, rename, write_through

FORMAT_VERSION = 5
ENGINES = ("native", "onnx")
_MANIFEST = "manifest.json"


def conversions_of(cache_dir: Path, engine: str, origin: str, revision: str | None) -> Path:
    """The folder that holds a folder for each converted dtype."""
    label = re.sub(r"[^\w.-]", "-", Path(origin).name)[:64]
    identity = f"{origin}@{revision}" if revision else origin
    return cache_dir / engine / f"{label}-{_digest(identity)}"


def entry_of(cache_dir: Path, files: ModelFiles, engine: str, dtype: str) -> Path:
    adapted = f"+{_digest(files.adapter.origin)}" if files.adapter else ""
    return conversions_of(cache_dir, engine, files.origin, files.revision) / f"{dtype}{adapted}"


def converted(
    cache_dir: Path,
    files: ModelFiles,
    engine: str,
    dtype: str,
    convert: Callable[[Path], None],
    layout: str = "",
) -> Path:
    """A converted model's folder. Calls `convert` to fill it, unless a current one is here.

    `layout` is whatever else, besides the files and the format's version, decides what is written.
    """
    entry = entry_of(cache_dir, files, engine, dtype)
    key = f"{FORMAT_VERSION}/{_digest(files.fingerprint() + layout)}"
    if not _is_current(entry, key):
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.with_suffix(".lock")):
                if not _is_current(entry, key):  # Another process may have just built it.
                    _build(entry, key, convert)
        except OSError as error:
            kind = FetchError if error.errno in DISK_IS_FULL else LoadError
            raise kind(
                f"its conversion failed ({error}). Set cache_dir to a writable folder with room"
            ) from error
    return entry


def manifest_of(entry: Path) -> bytes:
    """It differs for each time that the entry was built."""
    return (entry / _MANIFEST).read_bytes()


def discard_if_damaged(entry: Path) -> bool:
    """Reads all of it, so it takes seconds. Bits can flip without a change in size or time."""
    try:
        files = json.loads((entry / _MANIFEST).read_bytes())["files"]
        if all(_checksum(entry / name) == checksum for name, (*_, checksum) in files.items()):
            return False
        (entry / _MANIFEST).unlink()
    except FileNotFoundError:  # It is being removed or rebuilt.
        return False
    return True


def _build(entry: Path, key: str, convert: Callable[[Path], None]) -> None:
    partial = entry.with_suffix(".partial")
    for leftover in (entry, partial):
        shutil.rmtree(leftover, ignore_errors=True)
        if leftover.exists():
            raise LoadError(
                f"its old conversion in {leftover} cannot be deleted. Stop any other server that "
                "uses it, or set cache_dir to a writable folder"
            )
    partial.mkdir()
    try:
        convert(partial)
        stamps = {file.name: [*_stamp(file), _checksum(file)] for file in partial.iterdir()}
        (partial / _MANIFEST).write_text(json.dumps({"key": key, "files": stamps}))
        for file in partial.iterdir():
            write_through(file)  # A power cut must not keep the rename and lose these.
        rename(partial, entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _is_current(entry: Path, key: str) -> bool:
    try:
        manifest = json.loads((entry / _MANIFEST).read_bytes())
        # Only a file that was written to or copied since is worth reading through.
        return manifest["key"] == key and all(
            _stamp(entry / name) == stamp or _checksum(entry / name) == checksum
            for name, (*stamp, checksum) in manifest["files"].items()
        )
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _stamp(file: Path) -> list[int]:
    return [file.stat().st_size, file.stat().st_mtime_ns]


def _checksum(file: Path) -> int:
    """Against flipped bits. SHA-256 would take a fifth of a first load."""
    checksum = 0
    with file.open("rb") as content:
        while piece := content.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
