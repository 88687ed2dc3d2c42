"""Every key of config.yaml, with its default."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from engines.options import Dtype, EngineName

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _auto_as_none(value: Any) -> Any:
    return None if value == "auto" else _not_boolean(value)


def _with_unit(value: Any) -> Any:
    # A bare "4" may mean gigabytes, and is never a useful number of bytes.
    if value != "auto" and not re.fullmatch(r"[\d.]+ ?[KMGT]i?B?", str(value), re.IGNORECASE):
        raise ValueError("it must be auto, or a size with its unit, such as 2GB or 512MiB")
    return _auto_as_none(value)


def _as_list(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _host_name(value: str) -> str:
    if not re.fullmatch(r"\*|[\w.-]+|\[[0-9a-fA-F:]+\]", value):
        raise ValueError("it must be * or a bare host name, such as ai.example.com, with no port")
    return value.lower().strip("[]")


def _origin(value: str) -> str:
    origin = value.lower().removesuffix("/")
    if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
        raise ValueError("it must be * or a scheme and host, such as https://chat.example.com")
    # Browsers leave default ports out of the Origin header.
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


Number = BeforeValidator(_not_boolean)
Auto = BeforeValidator(_auto_as_none)
Listed = BeforeValidator(_as_list)
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class ModelOptions(Section):
    """Set at the top level for all models, or in one model's entry."""

    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    threads: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Auto] = None
    context: Annotated[Annotated[int, Field(ge=2)] | None, Auto] = None
    max_sequences: Annotated[int, Field(ge=1, le=256), Number] = 16


class ModelEntry(ModelOptions):
    source: Text | None = None


class Settings(ModelOptions):
    version: Literal[1] = 1
    host: Text = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), Number] = 8000
    allowed_hosts: Annotated[list[Annotated[str, AfterValidator(_host_name)]], Listed] = []
    allowed_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], Listed] = []
    kv_cache_memory: Annotated[
        Annotated[ByteSize, Field(gt=0)] | None, BeforeValidator(_with_unit)
    ] = None
    cache_dir: Path | None = None
    models: dict[Text, ModelEntry] = {}

    @field_validator("models", mode="before")
    @classmethod
    def _expand_short_entries(cls, models: Any) -> Any:
        if not isinstance(models, dict):
            raise ValueError("it must be a map, with a line such as `name: owner/model` for each")
        if misplaced := sorted(models.keys() & ModelEntry.model_fields.keys()):
            raise ValueError(f"{misplaced[0]} is an option, so indent it under its model's name")
        return {
            name: {"source": entry} if entry is None or isinstance(entry, str) else entry
            for name, entry in models.items()
        }
