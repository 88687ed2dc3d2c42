"""The models that the operator pulled by command: a small file for each."""

from pathlib import Path

from pydantic import BaseModel

from engines.files.records import Records
from engines.options import Dtype, EngineName, ModelSpec


class Pulled(BaseModel):
    """What it takes to serve the same files again. None leaves a setting to the config."""

    name: str
    source: str
    revision: str | None = None
    engine: EngineName | None = None
    dtype: Dtype | None = None
    is_entry: bool = False
    """Whether it is in the config. It then has that entry's settings, and goes with it."""


def pulled_in(cache_dir: Path) -> Records[Pulled]:
    return Records(cache_dir / "pulled", Pulled)


def record(spec: ModelSpec, *, is_entry: bool = False) -> None:
    pulled = Pulled.model_validate(vars(spec) | {"source": str(spec.source), "is_entry": is_entry})
    pulled_in(spec.cache_dir).write(spec.name, pulled)


def records(cache_dir: Path) -> list[Pulled]:
    return sorted(pulled_in(cache_dir), key=lambda pulled: pulled.name)
