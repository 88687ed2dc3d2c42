"""A folder with a small JSON file for each name, which several processes may share."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from engines.system.files import rename

R = TypeVar("R", bound=BaseModel)


@dataclass(frozen=True)
class Records(Generic[R]):
    folder: Path
    kind: type[R]
    mode: int = 0o777

    def write(self, name: str, record: R) -> None:
        self.folder.mkdir(self.mode, parents=True, exist_ok=True)
        partial = self.folder / f"{uuid.uuid4().hex}.partial"
        partial.write_text(record.model_dump_json(exclude_none=True), encoding="utf-8")
        rename(partial, self._path(name))

    def forget(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def touch(self) -> None:
        """Changes its `stamp`."""
        self.folder.mkdir(self.mode, parents=True, exist_ok=True)
        os.utime(self.folder)

    def stamp(self) -> object:
        """Changes whenever the records do, and is quicker to read."""
        with suppress(OSError):
            return self.folder.stat().st_mtime_ns, *os.listdir(self.folder)  # noqa: PTH208
        return None

    def __iter__(self) -> Iterator[R]:
        for path in self.folder.glob("*.json"):
            with suppress(OSError, ValidationError):  # Being removed, or damaged.
                yield self.kind.model_validate_json(path.read_bytes())

    def _path(self, name: str) -> Path:
        return self.folder / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.json"
