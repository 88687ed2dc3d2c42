"""A model's files, in a local folder or on the Hugging Face Hub."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engines.errors import LoadError, NoSuchSourceError, UnsupportedModelError
from engines.files import hub

_WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class ModelFiles:
    """A folder with a model's small files in it. Weights are fetched only when asked for."""

    folder: Path
    repo: str | None = None

    @property
    def origin(self) -> str:
        return self.repo or str(self.folder)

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
        files = [self.folder / "config.json", *self.weights()]
        return repr([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])

    def weights(self) -> Sequence[Path]:
        shards = self.read_json(_WEIGHTS_INDEX).get("weight_map", {}).values()
        names = sorted(set(shards)) or [_WEIGHTS]
        for name in names:
            if self.repo and not (self.folder / name).is_file():
                hub.download(self.repo, self.folder.name, name)
            if not (self.folder / name).is_file():
                raise UnsupportedModelError(f"it has no {name}; weights must be in safetensors")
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


def locate(source: str | Path) -> ModelFiles:
    check_name(source)
    if isinstance(source, Path):
        return ModelFiles(source.resolve())
    folder = hub.snapshot(source)
    if not (folder / "config.json").is_file():
        raise _no_config_error(hub.list_files(source))
    return ModelFiles(folder, source)


def _no_config_error(names: Sequence[str]) -> UnsupportedModelError:
    if any(name.lower().endswith(".gguf") for name in names):
        return _gguf_error()
    return UnsupportedModelError("it has no config.json. Name a model in transformers' layout")


def _gguf_error() -> UnsupportedModelError:
    return UnsupportedModelError(
        "GGUF files are not supported. Name the original safetensors model instead, such as "
        "HuggingFaceTB/SmolLM2-360M-Instruct; it is quantised on its first load"
    )
