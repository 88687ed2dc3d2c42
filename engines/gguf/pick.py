"""Which of the GGUF files in a folder or a repository are the model."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from engines.errors import LoadError, NoSuchSourceError
from engines.files.model_files import ADAPTER_CONFIG
from engines.gguf.files import PART, parts_of

_USUAL = "Q4_K_M"
_NO_MODEL = re.compile(r"mmproj|(^|[/.])imatrix[^/-]*$", re.IGNORECASE)
_QUANTIZATION = re.compile(
    r"(?:^|[-._])((?:UD-)?(?:[IT]?Q\d\w*|B?F(?:P)?\d+|MXFP4\w*))(-imat\w*)?$", re.I
)


def has_only_gguf(sizes: Mapping[str, int]) -> bool:
    """Many repositories of GGUF files have a config.json too."""
    has_others = any(name.endswith((".safetensors", ".bin", ".onnx")) for name in sizes)
    return any(map(_is_gguf, sizes)) and not (
        has_others and sizes.keys() & {"config.json", ADAPTER_CONFIG}
    )


def _is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def pick(sizes: Mapping[str, int], wanted: str | None, remedy: str) -> dict[str, int]:
    """`wanted` is a quantization, or a file's name."""
    files = (name for name in sorted(sizes) if _is_gguf(name) and not _NO_MODEL.search(name))
    models = {parts_of(name)[0]: _label(name) for name in files}
    if wanted is None and len(models) == 1:
        return whole_set(sizes, *models)
    asked = (wanted or _USUAL).lower()
    for spell in (str, lambda label: label.removeprefix("ud-")):
        found = [
            name
            for name, label in models.items()
            if asked in (spell(label.lower()), name.lower(), PurePosixPath(name).name.lower())
        ]
        if len(found) == 1:
            return whole_set(sizes, *found)
        if found:
            raise NoSuchSourceError(
                f"several of its files are {asked.upper()}. {remedy}: {', '.join(found)}"
            )
    if not models:
        raise NoSuchSourceError("it has no model in a GGUF file")
    problem = f"it has no GGUF file for {wanted}" if wanted else "it has several GGUF files"
    raise NoSuchSourceError(f"{problem}. {remedy}: {', '.join(models.values())}")


def whole_set(sizes: Mapping[str, int], name: str) -> dict[str, int]:
    if missing := [part for part in parts_of(name) if part not in sizes]:
        raise LoadError(f"it lacks {missing[0]}. Keep all parts of a split file in one folder")
    return {part: sizes[part] for part in parts_of(name)}


def _label(name: str) -> str:
    path = PurePosixPath(PART.sub("", name))
    match = _QUANTIZATION.search(path.stem)
    return match[1] if match else PurePosixPath(parts_of(name)[0]).name
