"""The cache of converted models. An entry appears whole, by a rename, or not at all."""

import hashlib
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from engines.errors import DamagedConversionError, FetchError, LoadError, SourceChangedError
from engines.files.model_files import ModelFiles
from engines.system.files import DISK_IS_FULL, rename
from engines.weights.checkpoint import OpenCheckpoint
from engines.weights.conversion import Conversion

FORMAT_VERSION = 8
ENGINES = ("native", "onnx")


def conversions_of(cache_dir: Path, engine: str, origin: str, revision: str | None) -> Path:
    """The folder that holds a folder for each converted dtype."""
    label = re.sub(r"[^\w.-]", "-", Path(origin).name)[:64]
    identity = f"{origin}@{revision}" if revision else origin
    return cache_dir / engine / f"{label}-{_digest(identity)}"


def entry_of(cache_dir: Path, files: ModelFiles, engine: str, dtype: str) -> Path:
    adapted = f"+{_digest(files.adapter.origin)}" if files.adapter else ""
    return conversions_of(cache_dir, engine, files.origin, files.revision) / f"{dtype}{adapted}"


def partial_of(entry: Path) -> Path:
    """Where it is built. A process that was killed leaves that behind."""
    return entry.with_suffix(".partial")


def lean_entry(dtype: str) -> str:
    """In place of a dtype, for a conversion that leaves the weights in the model's own files."""
    return f"{dtype}+lean"


def drafter_entry(dtype: str, drafter: ModelFiles | None) -> str:
    """In place of a dtype. `drafter` is any that has files of its own."""
    name = drafter and f"{drafter.origin}@{drafter.revision}:{min(drafter.sizes)}"
    return f"{dtype}+drafter" + (f"-{_digest(name)}" if name else "")


def converted(
    cache_dir: Path,
    files: ModelFiles,
    engine: str,
    dtype: str,
    convert: Callable[[Conversion], None],
    layout: str = "",
    source: OpenCheckpoint | None = None,
) -> Conversion:
    """Calls `convert` to fill it, unless a current one is here.

    `layout` is whatever else, besides the files and the format's version, decides what is written.
    """
    entry, fingerprint = entry_of(cache_dir, files, engine, dtype), files.fingerprint()
    key = f"{FORMAT_VERSION}/{_digest(fingerprint + layout)}"

    def fill(conversion: Conversion) -> None:
        convert(conversion)
        with suppress(FileNotFoundError):
            if files.fingerprint() == fingerprint:  # Or some shards may be older than others.
                return
        raise SourceChangedError.of("one of its files")

    if found := _current(entry, key, source):
        return found
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            # Another process may have just built it.
            if found := _current(entry, key, source):
                return found
            if not any(map(files.was_discarded, files.sizes)):  # Or it is the only copy.
                _delete(entry)
            return replace(_build(entry, key, fill), source=source)
    except OSError as error:
        kind = FetchError if error.errno in DISK_IS_FULL else LoadError
        raise kind(
            f"its conversion failed ({error}). Set cache_dir to a writable folder with room"
        ) from error


def _build(entry: Path, key: str, convert: Callable[[Conversion], None]) -> Conversion:
    _delete(partial := partial_of(entry))
    partial.mkdir()
    try:
        convert(conversion := Conversion(partial, key))
        conversion.save()
        _delete(entry)
        rename(partial, entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return replace(conversion, folder=entry)


def _delete(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        raise LoadError(
            f"its old conversion in {folder} cannot be deleted. Stop any other server that "
            "uses it, or set cache_dir to a writable folder"
        )


def _current(entry: Path, key: str, source: OpenCheckpoint | None) -> Conversion | None:
    with suppress(DamagedConversionError):
        if (found := Conversion.at(entry, source)).key == key:
            return found
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
