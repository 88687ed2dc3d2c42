"""Where a safetensors file has its tensors. Its library would map the file to find that out."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, NonNegativeInt, TypeAdapter
from pydantic_core import from_json

from engines.errors import LoadError
from engines.weights.file_arrays import SourceFile

_LENGTH_BYTES, _LARGEST_HEADER = 8, 10**8


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_ENTRIES = TypeAdapter(dict[str, _Entry])


class Place(NamedTuple):
    file: SourceFile
    offset: int
    size: int
    dtype: str
    shape: tuple[int, ...]


def places_in(path: Path) -> dict[str, Place]:
    file = SourceFile(path)
    length = int.from_bytes(file.read(0, min(file.size, _LENGTH_BYTES)).data, "little")
    if (start := _LENGTH_BYTES + length) > min(file.size, _LARGEST_HEADER):
        raise damage(path, f"its header would take {start:,} bytes")
    try:
        header = from_json(file.read(_LENGTH_BYTES, length).tobytes())
        if isinstance(header, dict):
            header.pop("__metadata__", None)
        entries = _ENTRIES.validate_python(header)
    except ValueError as error:
        raise damage(path, "its header is no list of tensors") from error
    places, end = {}, 0
    for name, entry in sorted(entries.items(), key=lambda named: named[1].data_offsets):
        if not (first := entry.data_offsets[0]) == end <= entry.data_offsets[1]:
            raise damage(path, f"{name!r:.80} is out of its place")
        end = entry.data_offsets[1]
        places[name] = Place(file, start + first, end - first, entry.dtype, entry.shape)
    if start + end != file.size:
        raise damage(path, f"it has {file.size:,} bytes in place of {start + end:,}")
    return places


def damage(path: Path, cause: str) -> LoadError:
    remedy = "Get it again. If it is a download, `tokenmill rm` deletes it"
    return LoadError(f"{path.name} is damaged ({cause}). {remedy}")
