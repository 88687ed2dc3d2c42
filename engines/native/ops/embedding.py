"""Tables stay on disk, in their stored type: exact, and only used rows are read."""

import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.gguf.types import type_named
from engines.models import description
from engines.system.files import open_shared
from engines.weights.checkpoint import TensorNames

_ROWS_AT_ONCE = 1024

Shapes = Mapping[str, tuple[int, ...]]
"""Of tables, by their names."""


def embedding_shapes(decoder: description.Decoder) -> Shapes:
    embedding, vocab_size = decoder.embedding, decoder.head.vocab_size
    shapes = {embedding.name: (vocab_size, decoder.width)}
    if embedding.positions:
        shapes[embedding.positions] = decoder.context, decoder.width
    if per_layer := embedding.per_layer:
        shapes[per_layer.name] = vocab_size, per_layer.layers * per_layer.size
    return shapes


def convert_tables(shapes: Shapes, checkpoint: TensorNames, folder: Path) -> None:
    """A file's suffix is its type: one of GGUF's, or of NumPy's."""
    for name, shape in shapes.items():
        table = checkpoint.matrix(f"{name}.weight", *shape)
        with (folder / f"{name}.{table.gguf_type or table[:1].floats().dtype}").open("wb") as file:
            for start in range(0, len(table), _ROWS_AT_ONCE):
                rows = table[start : start + _ROWS_AT_ONCE]
                stored = rows.arrays[0] if table.gguf_type else rows.floats()
                file.write(np.ascontiguousarray(stored).view(np.uint8).data)


def _floats(rows: NDArray[np.uint8], kind: str) -> NDArray[np.float32]:
    if kind == "bfloat16":  # By hand, since a start does not import that type.
        return (rows.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if kind.islower():
        return rows.view(kind).astype(np.float32, copy=False)
    return np.ascontiguousarray(type_named(kind).encoded(rows).floats())


def _file_of(folder: Path, name: str) -> Path:
    return next(folder.glob(f"{name}.*"))


class _Table:
    """It is not mapped: each row that was touched would keep its neighbours in our memory."""

    def __init__(self, path: Path, count: int) -> None:
        self._file, self._type = open_shared(path), path.suffix[1:]
        self._row_bytes = path.stat().st_size // count
        weakref.finalize(self, self._file.close)

    def __getitem__(self, numbers: list[int]) -> NDArray[np.float32]:
        rows = np.empty((len(numbers), self._row_bytes), np.uint8)
        for number, row in zip(numbers, rows, strict=True):
            self._file.seek(number * len(row))
            self._file.readinto(row.data)
        return _floats(rows, self._type)


class MappedTable:
    """For an encoder, which looks up too many rows a second to read each by itself."""

    def __init__(self, folder: Path, name: str, count: int) -> None:
        path = _file_of(folder, name)
        self._type = path.suffix[1:]
        with open_shared(path) as file:
            self._rows = np.asarray(np.memmap(file, np.uint8, "r")).reshape(count, -1)

    def __getitem__(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        return _floats(self._rows[numbers], self._type)


class Embedding:
    """The one operation that runs in Python, before the step."""

    def __init__(self, decoder: description.Decoder, folder: Path) -> None:
        self._embedding = decoder.embedding
        self._tables = {
            name: _Table(_file_of(folder, name), shape[0])
            for name, shape in embedding_shapes(decoder).items()
        }

    def look_up(self, tokens: list[int], positions: list[int], out: NDArray[np.float32]) -> None:
        out[:] = self._tables[self._embedding.name][tokens]
        out *= np.float32(self._embedding.scale)
        if self._embedding.positions:
            out += self._tables[self._embedding.positions][positions]

    def look_up_for_layers(self, tokens: list[int]) -> NDArray[np.float32] | None:
        per_layer = self._embedding.per_layer
        return self._tables[per_layer.name][tokens] if per_layer else None
