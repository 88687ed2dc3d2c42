"""The models that Ollama's `create` and `copy` have named: a small file for each, in data_dir."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, field_validator

from engines.files.pulled import Pulled
from engines.files.records import Records
from engines.options import ModelSpec
from engines.sampling_params import Sampling


@cache  # Late and once: building it is slow, and each look at the variants reads them all.
def _sampling_reader() -> TypeAdapter[Sampling]:
    return TypeAdapter(Sampling)


class Changes(BaseModel):
    """Fields of a `ModelSpec`. None leaves the base's own, and 0 lifts a limit."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    system: str | None = None
    sampling: dict[str, Any] = {}
    stops: tuple[str, ...] | None = None
    max_tokens: int | None = None
    context_cap: int | None = None

    @field_validator("sampling")
    @classmethod
    def _as_the_engine_takes_them(cls, stated: dict[str, Any]) -> dict[str, Any]:
        if unknown := stated.keys() - Sampling.__dataclass_fields__.keys():
            raise ValueError(f"there is no sampler's setting {min(unknown)}")
        typed = _sampling_reader().validate_python(stated) if stated else None
        return {name: getattr(typed, name) for name in stated}

    def over(self, earlier: "Changes") -> "Changes":
        return earlier.model_copy(update=self._stated(earlier.sampling))

    def applied_to(self, base: ModelSpec) -> ModelSpec:
        return replace(base, **self._stated(dict(base.sampling)))

    def _stated(self, sampling: dict[str, Any]) -> dict[str, Any]:
        stated = {name: value for name, value in self if value is not None}
        return stated | {"sampling": sampling | self.sampling}


class Variant(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: Literal[1] = 1
    name: str
    base: Pulled
    """Never another variant, so that each can be deleted alone."""
    changes: Changes = Changes()


def variants_in(data_dir: Path) -> Records[Variant]:
    return Records(data_dir / "variants", Variant, 0o700)
