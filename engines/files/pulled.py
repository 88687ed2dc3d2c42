"""The models that the operator pulled by command: a small file for each."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from engines.options import Dtype, EngineName, ModelSpec
from engines.system.files import rename


class Pulled(BaseModel):
    """What it takes to serve the same files again."""

    name: str
    source: str
    revision: str | None = None
    engine: EngineName = "auto"
    dtype: Dtype = "auto"


def record(spec: ModelSpec) -> None:
    pulled = Pulled.model_validate(vars(spec) | {"source": str(spec.source)})
    path = _path(spec.cache_dir, spec.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(pulled.model_dump_json(), encoding="utf-8")
    rename(partial, path)


def forget(cache_dir: Path, name: str) -> None:
    _path(cache_dir, name).unlink(missing_ok=True)


def stamp(cache_dir: Path) -> object:
    """Changes whenever the records do, and is quicker to read."""
    folder = cache_dir / "pulled"
    with suppress(OSError):
        return folder.stat().st_mtime_ns, *os.listdir(folder)  # noqa: PTH208  It is quicker.
    return None


def records(cache_dir: Path) -> list[Pulled]:
    return sorted(_readable(cache_dir), key=lambda pulled: pulled.name)


def _readable(cache_dir: Path) -> Iterator[Pulled]:
    for path in (cache_dir / "pulled").glob("*.json"):
        with suppress(OSError, ValidationError):  # Being removed, or damaged: pull it again.
            yield Pulled.model_validate_json(path.read_bytes())


def _path(cache_dir: Path, name: str) -> Path:
    return cache_dir / "pulled" / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.json"
