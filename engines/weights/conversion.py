"""A converted model's folder. Its manifest says what it was made of, and what its files hold."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from engines.errors import DamagedConversionError
from engines.system.files import write_through
from engines.weights.checkpoint import OpenCheckpoint
from engines.weights.checksums import CheckedFile, Checksums, SummingWriter

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Conversion:
    folder: Path
    key: str
    files: dict[str, Checksums] = field(default_factory=dict, repr=False)
    source: OpenCheckpoint | None = None
    """What a damaged table is copied from again."""

    @classmethod
    def at(cls, folder: Path, source: OpenCheckpoint | None = None) -> Self:
        try:
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            files = {
                name: Checksums(size, np.frombuffer(bytes.fromhex(running), "<u4").tolist())
                for name, (size, running) in manifest["files"].items()
            }
            found = cls(folder, manifest["key"], files, source)
            is_whole = found.identity == manifest["identity"] and all(
                (folder / name).stat().st_size == own.size for name, own in files.items()
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise DamagedConversionError.of(folder / _MANIFEST)
        return found

    @property
    def identity(self) -> str:
        """Differs wherever the files do."""
        return f"{self.key}/{zlib.crc32(json.dumps(self._listed()).encode()):08x}"

    @contextmanager
    def create(self, name: str) -> Iterator[SummingWriter]:
        with (self.folder / name).open("wb") as file:
            yield (writer := SummingWriter(file))
        self.files[name] = writer.checksums

    def open(self, name: str) -> CheckedFile:
        return CheckedFile(self.folder / name, self.files[name])

    def save(self) -> None:
        manifest = {"key": self.key, "identity": self.identity, "files": self._listed()}
        (self.folder / _MANIFEST).write_text(json.dumps(manifest))
        for file in self.folder.iterdir():
            write_through(file)  # A power cut must not keep a rename and lose these.

    def _listed(self) -> dict[str, tuple[int, str]]:
        return {
            name: (own.size, np.array(own.running, "<u4").tobytes().hex())
            for name, own in self.files.items()
        }


def discard(folder: Path) -> None:
    """It is then built again when it is next asked for."""
    with suppress(OSError):
        (folder / _MANIFEST).unlink()
