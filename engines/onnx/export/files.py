"""An export's files: how Transformers.js and Optimum name them, and which hold a graph's data."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import BinaryIO

from engines.errors import GenerationError

# In the order that `auto` tries them.
SUFFIXES = {
    "fp32": "",
    "fp16": "_fp16",
    "q4": "_q4",
    "q4f16": "_q4f16",
    "bnb4": "_bnb4",
    "q8": "_quantized",
    "int8": "_int8",
    "uint8": "_uint8",
}
# The last has no cache, and reads the whole text again for every token.
_STEMS = ("model", "decoder_model_merged", "decoder_model")
_USUAL_DATA = r"[._]data(_\d+)?"
_NO_DATA = re.compile(
    rf"\.(onnx({_USUAL_DATA})?|json|jinja|txt|md|model|py|safetensors|gitattributes)\Z"
)

# From onnx.proto: each message's fields that can lead to a tensor, by number.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXTERNAL_DATA, _DATA_LOCATION, _EXTERNAL = 13, 14, b"\x01"
_KEY, _VALUE = 1, 2
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def graph_of(names: Collection[str], dtype: str) -> str | None:
    for stem, folder in product(_STEMS, ("onnx/", "")):
        if dtype in SUFFIXES and (graph := f"{folder}{stem}{SUFFIXES[dtype]}.onnx") in names:
            return graph
    return None


def data_of(folder: Path, graph: str) -> list[str]:
    """The external data that a graph on disk names, whether or not the model has it."""
    beside = posixpath.dirname(graph)
    return sorted(
        {posixpath.normpath(posixpath.join(beside, n)) for n in locations(folder / graph)}
    )


def export_files(folder: Path, names: Collection[str], dtype: str) -> list[str]:
    """A dtype's graph, and then its external data. Empty if there is none.

    Until the graph is in the folder, its data is taken to be named after it.
    """
    if not (graph := graph_of(names, dtype)):
        return []
    if (folder / graph).is_file():
        return [graph, *(name for name in data_of(folder, graph) if name in names)]
    return [graph, *sorted(filter(re.compile(re.escape(graph) + _USUAL_DATA).fullmatch, names))]


def may_have_other_data(names: Collection[str], graph: str) -> bool:
    """Whether a file by the graph has a name that does not tell what it is."""
    beside = graph.removesuffix(posixpath.basename(graph))
    return any(name.startswith(beside) and not _NO_DATA.search(name) for name in names)


def locations(graph: Path) -> frozenset[str]:
    """As it writes them, relative to its folder. Empty for a file that is no graph."""
    status = graph.stat()
    return _read(graph, status.st_size, status.st_mtime_ns)


def watched(graph: Path) -> Callable[[], None]:
    """ONNX Runtime maps those files. What this returns raises once one has been written to."""
    files = (graph.parent / name for name in locations(graph))
    before = {file: file.stat() for file in files if file.is_file()}

    def check() -> None:
        for file, old in before.items():
            with suppress(FileNotFoundError):  # One that is deleted or replaced stays as it was.
                new = file.stat()
                is_written = (new.st_size, new.st_mtime_ns) != (old.st_size, old.st_mtime_ns)
                if is_written and os.path.samestat(old, new):
                    raise GenerationError(
                        f"The model's {file.name} was written to while it was loaded. "
                        "Unload the model, or restart the server."
                    )

    return check


@lru_cache(64)
def _read(graph: Path, size: int, _modified: int) -> frozenset[str]:
    """Steps over the weights on disk. `onnx.load` would read up to 2 GB of them, only to plan."""
    with graph.open("rb") as file:
        try:
            return frozenset(_locations_in("model", file, size))
        except (ValueError, LookupError):  # ONNX Runtime says what is wrong with it.
            return frozenset()


def _locations_in(message: str, file: BinaryIO, size: int) -> Iterator[str]:
    if message == "tensor":
        yield from _location_of_tensor(file, size)
        return
    for number, length in _fields(file, size):
        if child := _CHILDREN[message].get(number):
            yield from _locations_in(child, file, length)


def _location_of_tensor(file: BinaryIO, size: int) -> Iterator[str]:
    entries, is_external = {}, False
    for number, length in _fields(file, size):
        if number == _EXTERNAL_DATA:
            entry = {part: file.read(count) for part, count in _fields(file, length)}
            entries[entry.get(_KEY)] = entry.get(_VALUE, b"")
        elif number == _DATA_LOCATION:
            is_external = file.read(length) == _EXTERNAL
    if is_external:
        yield entries[b"location"].decode()


def _fields(file: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """Each one's number and length, with the file at its value."""
    end = file.tell() + size
    while file.tell() < end:
        number, kind = divmod(_varint(file), 8)
        start = file.tell()
        if kind == _DELIMITED:
            length, start = _varint(file), file.tell()
        elif kind == _VARINT:
            _varint(file)
            length = file.tell() - start
            file.seek(start)
        else:
            length = _FIXED_SIZES[kind]
        if not number or start + length > end:
            raise ValueError("not a protobuf message")
        yield number, length
        file.seek(start + length)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        [byte] = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a protobuf number")
