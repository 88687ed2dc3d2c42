"""A model's files, in a local folder or on the Hugging Face Hub."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from engines.errors import LoadError, NoSuchSourceError, UnsupportedModelError
from engines.files import hub
from engines.files.download import download
from engines.files.progress import Report, unreported
from engines.models.config import ModelConfig
from tokenizers_ext.files import NAMED_TEMPLATES

SAFETENSORS = "model.safetensors"
PICKLE = "pytorch_model.bin"


@dataclass(frozen=True)
class ModelFiles:
    """A folder with a model's small files in it. Weights are fetched only when asked for."""

    folder: Path
    sizes: Mapping[str, int]
    """Every file that the model has, fetched or not."""
    repo: str | None = None
    revision: str | None = None

    @property
    def origin(self) -> str:
        return self.repo or str(self.folder)

    @cached_property
    def config(self) -> ModelConfig:
        return ModelConfig(self.read_json("config.json"))

    def read_json(self, name: str) -> dict[str, Any]:
        """A JSON file's object; an empty one where the model has no such file."""
        path = self.folder / name
        try:
            content = json.loads(path.read_bytes()) if path.is_file() else {}
        except ValueError as error:
            raise LoadError(f"its {name} is not valid JSON: {error}") from error
        if not isinstance(content, dict):
            raise LoadError(f"its {name} does not hold a JSON object")
        return content

    def fingerprint(self) -> str:
        """Changes whenever the weights or their config do, without reading the weights."""
        if self.repo:
            return self.folder.name  # The commit.
        files = [self.folder / name for name in ("config.json", *self.shards(SAFETENSORS))]
        return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])

    def shards(self, name: str) -> list[str]:
        """The files of the weights called `name`, whole or sharded. Empty if there are none."""
        if name in self.sizes:
            return [name]
        shards = sorted(set(self.tensor_names(name).values()))
        if missing := [shard for shard in shards if shard not in self.sizes]:
            raise LoadError(f"it lacks {missing[0]}, which {name}.index.json lists")
        return shards

    def tensor_names(self, name: str) -> dict[str, str]:
        """Each with its shard. Empty for weights that have no index."""
        return dict(self.read_json(f"{name}.index.json").get("weight_map", {}))

    def has_fetched(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def fetch(self, names: Sequence[str], report: Report = unreported) -> list[Path]:
        for name in names:
            if self.repo and not self.has_fetched(name):
                download(self.repo, self.folder, name, report)
        return [self.folder / name for name in names]


def check_name(source: str | Path) -> None:
    """Refuse what is plainly no model, without the network."""
    if isinstance(source, str):
        if source.lower().endswith(".gguf"):
            raise _gguf_error()
        hub.check_id(source)
    elif source.suffix.lower() == ".gguf" and not source.is_dir():
        raise _gguf_error()
    elif source.is_file():
        raise NoSuchSourceError("that is a file. Name the folder that holds the model's files")
    elif not source.is_dir():
        raise NoSuchSourceError(f"there is no folder {source}. Check the path")
    elif not (source / "config.json").is_file():
        raise _no_config_error([file.name for file in source.iterdir()])


def locate(source: str | Path, revision: str | None = None) -> ModelFiles:
    check_name(source)
    if isinstance(source, Path):
        return ModelFiles(source.resolve(), _sizes_in(source))
    folder = hub.snapshot(source, revision)
    sizes = hub.file_sizes(source, folder.name) or _sizes_in(folder)
    if "config.json" not in sizes:
        raise _no_config_error(list(sizes))
    return ModelFiles(folder, sizes, source, revision)


def _sizes_in(folder: Path) -> dict[str, int]:
    patterns = ("*", "onnx/*", f"{NAMED_TEMPLATES}/*", "*_Pooling/*")
    found = (file for pattern in patterns for file in folder.glob(pattern))
    files = filter(Path.is_file, found)
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


def _no_config_error(names: Sequence[str]) -> UnsupportedModelError:
    if any(name.lower().endswith(".gguf") for name in names):
        return _gguf_error()
    return UnsupportedModelError("it has no config.json. Name a model in transformers' layout")


def _gguf_error() -> UnsupportedModelError:
    return UnsupportedModelError(
        "GGUF files are not supported. Name the original safetensors model instead, such as "
        "HuggingFaceTB/SmolLM2-360M-Instruct; it is quantised on its first load"
    )
