"""Tables stay on disk, in their stored type: exact, and only used rows are read."""

import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.gguf.types import type_named
from engines.models import description
from engines.system.files import open_shared
from engines.weights.checkpoint import TensorNames
from engines.weights.encoded import Encoded

_ROWS_AT_ONCE = 1024


def embedding_shapes(decoder: description.Decoder) -> dict[str, tuple[int, int]]:
    embedding, vocab_size = decoder.embedding, decoder.head.vocab_size
    shapes = {embedding.name: (vocab_size, decoder.width)}
    if embedding.positions:
        shapes[embedding.positions] = decoder.context, decoder.width
    if per_layer := embedding.per_layer:
        shapes[per_layer.name] = vocab_size, per_layer.layers * per_layer.size
    return shapes


def embedding_tables(decoder: description.Decoder, checkpoint: TensorNames) -> dict[str, Encoded]:
    shapes = embedding_shapes(decoder)
    return {name: checkpoint.matrix(f"{name}.weight", *shapes[name]) for name in shapes}


def convert_embedding(decoder: description.Decoder, checkpoint: TensorNames, folder: Path) -> None:
    """A file's suffix is its type: one of GGUF's, or of NumPy's."""
    for name, table in embedding_tables(decoder, checkpoint).items():
        with (folder / f"{name}.{table.gguf_type or table[:1].floats().dtype}").open("wb") as file:
            for start in range(0, len(table), _ROWS_AT_ONCE):
                rows = table[start : start + _ROWS_AT_ONCE]
                stored = rows.arrays[0] if table.gguf_type else rows.floats()
                file.write(np.ascontiguousarray(stored).view(np.uint8).data)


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
        if self._type == "bfloat16":  # By hand, since a start does not import that type.
            return (rows.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        if self._type.islower():
            return rows.view(self._type).astype(np.float32)
        return np.ascontiguousarray(type_named(self._type).encoded(rows).floats())


class Embedding:
    """The one operation that runs in Python, before the step."""

    def __init__(self, decoder: description.Decoder, folder: Path) -> None:
        self._embedding = decoder.embedding
        self._tables = {
            name: _Table(file, shape[0])
            for name, shape in embedding_shapes(decoder).items()
            for file in folder.glob(f"{name}.*")
        }

    def look_up(self, tokens: list[int], positions: list[int], out: NDArray[np.float32]) -> None:
        out[:] = self._tables[self._embedding.name][tokens]
        out *= np.float32(self._embedding.scale)
        if self._embedding.positions:
            out += self._tables[self._embedding.positions][positions]

    def look_up_for_layers(self, tokens: list[int]) -> NDArray[np.float32] | None:
        per_layer = self._embedding.per_layer
        return self._tables[per_layer.name][tokens] if per_layer else None
