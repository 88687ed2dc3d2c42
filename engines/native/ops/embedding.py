"""Tables are left in their stored type and mapped from disk: exact, and only used rows are read."""

from pathlib import Path

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 type.
import numpy as np
from numpy.typing import NDArray

from engines.models import description
from engines.weights.checkpoint import Checkpoint


def embedding_shapes(decoder: description.Decoder) -> dict[str, tuple[int, int]]:
    embedding = decoder.embedding
    rows = {embedding.name: decoder.head.vocab_size, embedding.positions: decoder.context}
    return {name: (count, decoder.width) for name, count in rows.items() if name}


def convert_embedding(decoder: description.Decoder, checkpoint: Checkpoint, folder: Path) -> None:
    for name, shape in embedding_shapes(decoder).items():
        table = checkpoint.read(f"{name}.weight", *shape)
        (folder / f"{name}.{table.dtype}").write_bytes(table.view(np.uint8).data)


class Embedding:
    """The one operation that runs in Python, before the step."""

    def __init__(self, decoder: description.Decoder, folder: Path) -> None:
        self._embedding = decoder.embedding
        self._tables = {
            name: np.asarray(np.memmap(file, file.suffix[1:], "r", shape=shape))
            for name, shape in embedding_shapes(decoder).items()
            for file in folder.glob(f"{name}.*")
        }

    def look_up(self, tokens: list[int], positions: list[int], out: NDArray[np.float32]) -> None:
        out[:] = self._tables[self._embedding.name][tokens]
        out *= np.float32(self._embedding.scale)
        if self._embedding.positions:
            out += self._tables[self._embedding.positions][positions].astype(np.float32)
