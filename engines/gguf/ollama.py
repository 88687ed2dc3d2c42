"""Models in Ollama's store, by their Ollama names. Nothing there is ever written."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from engines.errors import LoadError, UnsupportedModelError
from engines.gguf.files import GgufFiles

logger = logging.getLogger("tokenmill")

_HOST, _NAMESPACE, _TAG = "registry.ollama.ai", "library", "latest"
_NAME = re.compile(r"((?:\w[\w.-]*/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
_SAMPLING = {"temperature": "temp", "repeat_penalty": "penalty_repeat"}
_SAMPLING |= {key: key for key in ("top_k", "top_p", "min_p")}
# Ollama's Gemma files have only a template in Go.
_GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role not in ['user', 'assistant'] %}{{ raise_exception('No such role') }}"
    "{% endif %}<start_of_turn>{{ 'user' if message.role == 'user' else 'model' }}\n"
    "{{ message.content | trim }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)


class _Layer(BaseModel):
    media_type: str = Field(alias="mediaType")
    digest: str = Field(pattern=r"^sha256[:-][0-9a-f]{64}$")


class _Manifest(BaseModel):
    layers: list[_Layer]


def stores() -> list[Path]:
    """The last is that of Ollama's service on Linux."""
    if stated := os.environ.get("OLLAMA_MODELS"):
        return [Path(stated).expanduser()]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]


def full_name(name: str) -> str | None:
    """With all that Ollama takes for granted. Letter case does not matter to it."""
    if not (match := _NAME.fullmatch(name)):
        return None
    given = [*match[1].split("/"), match[2] or _TAG]
    return "/".join([_HOST, _NAMESPACE][: 4 - len(given)] + given).lower()


def manifest_of(name: str) -> Path | None:
    wanted = full_name(name)
    return next((m for m in _manifests() if "/".join(m.parts[-4:]).lower() == wanted), None)


def names() -> list[str]:
    paths = ("/".join(manifest.parts[-4:-1]) + f":{manifest.name}" for manifest in _manifests())
    return sorted(path.removeprefix(f"{_HOST}/").removeprefix(f"{_NAMESPACE}/") for path in paths)


def _manifests() -> Iterator[Path]:
    for store in stores():
        with suppress(OSError):  # The service's store is often closed to other users.
            yield from store.glob("manifests/*/*/*/*")


def model_in(manifest: Path, name: str) -> GgufFiles:
    blobs = _blobs(manifest, name)
    if "model" not in blobs:
        raise UnsupportedModelError("Ollama keeps no GGUF file for it. Pull a tag that has one")
    stated = _parameters(blobs["params"][0]) if "params" in blobs else {}
    unused = [f"parameter {key}" for key in stated if key not in (*_SAMPLING, "stop")]
    unused += [f"{kind} layer" for kind in ("system", "messages") if kind in blobs]
    if unused:
        logger.warning("%s: left out of its Modelfile: %s", name, ", ".join(unused))
    if len(adapters := blobs.get("adapter", [])) > 1:
        raise UnsupportedModelError("it has several adapters, and only one can be merged")
    is_gemma = any(b"<start_of_turn>" in path.read_bytes() for path in blobs.get("template", []))
    return GgufFiles(
        blobs["model"][0].parent,
        _sizes(blobs["model"]),
        identity=full_name(name),
        adapter=GgufFiles(adapters[0].parent, _sizes(adapters)) if adapters else None,
        projector=GgufFiles(own[0].parent, _sizes(own[:1]))
        if (own := blobs.get("projector"))
        else None,
        overrides={f"general.sampling.{_SAMPLING[k]}": stated[k] for k in stated if k in _SAMPLING},
        defaults={"tokenizer.chat_template": _GEMMA_TEMPLATE} if is_gemma else {},
    )


def _sizes(paths: list[Path]) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in paths}


def _parameters(path: Path) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, Any]).validate_json(path.read_bytes())
    except ValidationError as error:
        raise LoadError.in_file("parameters in Ollama's store", error) from error


def _blobs(manifest: Path, name: str) -> dict[str, list[Path]]:
    """By the kind of their layer."""
    try:
        layers = _Manifest.model_validate_json(manifest.read_bytes()).layers
    except ValidationError as error:
        raise LoadError(f"its manifest is damaged. Run `ollama pull {name}` again") from error
    blobs: dict[str, list[Path]] = {}
    for layer in layers:
        path = manifest.parents[4] / "blobs" / layer.digest.replace(":", "-")
        if not path.is_file():
            raise LoadError(f"Ollama's store lacks {path.name}. Run `ollama pull {name}` again")
        blobs.setdefault(layer.media_type.rpartition(".")[2], []).append(path)
    return blobs
