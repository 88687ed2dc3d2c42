"""Tables are left in their stored type and mapped from disk: exact, and only used rows are read."""

from collections.abc import Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 type that safetensors asks it for.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from engines.models import description
from engines.weights.checkpoint import Checkpoint


def embedding_shapes(decoder: description.Decoder) -> dict[str, tuple[int, int]]:
    embedding = decoder.embedding
    rows = {embedding.name: decoder.head.vocab_size, embedding.positions: decoder.context}
    return {name: (count, decoder.width) for name, count in rows.items() if name}


def convert_embedding(decoder: description.Decoder, checkpoint: Checkpoint, path: Path) -> None:
    shapes = embedding_shapes(decoder).items()
    save_file({name: checkpoint.read(f"{name}.weight", *shape) for name, shape in shapes}, path)


class Embedding:
    """The one operation that runs in Python, before the step."""

    def __init__(self, embedding: description.Embedding, path: Path) -> None:
        tables = safe_open(path, "numpy")
        self._tokens = tables.get_slice(embedding.name)
        self._positions = tables.get_slice(embedding.positions) if embedding.positions else None
        self._scale = np.float32(embedding.scale)

    def look_up(
        self, tokens: Sequence[int], positions: Sequence[int], out: NDArray[np.float32]
    ) -> None:
        for row, token in enumerate(tokens):
            out[row] = self._tokens[token]
        out *= self._scale
        if self._positions is not None:
            for row, position in enumerate(positions):
                out[row] += self._positions[position]
