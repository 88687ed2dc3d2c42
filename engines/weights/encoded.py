"""A stored matrix, or a stack of them, whose rows are decoded only when they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from engines.weights.blocks import Blocks
from engines.weights.file_arrays import FileArray, Rows, TransposedStack


@dataclass(frozen=True)
class Encoded:
    arrays: tuple[Any, ...]
    """In memory or in a file. Each begins with the same axes: any stack's, and the rows'."""
    inputs: int
    decoder: Callable[..., Blocks | NDArray[Any]] = np.asarray
    """From some rows of each array."""
    gguf_type: str | None = None
    """If its one array has rows of that type."""
    order: NDArray[Any] | None = None
    """For a reordered scheme, the input of each column of its blocks."""

    @classmethod
    def of(cls, floats: Rows | TransposedStack) -> Self:
        return cls((floats,), floats.shape[-1])

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> Self:
        return replace(self, arrays=tuple(array[index] for array in self.arrays))

    def transposed(self) -> Self:
        stored = self.arrays[0]
        if self.decoder is np.asarray and isinstance(stored, FileArray) and stored.shape[2:]:
            return self.of(TransposedStack(stored))
        return self.of(self.floats().mT)

    def decoded(self) -> Blocks | NDArray[Any]:
        return self.decoder(*map(np.asarray, self.arrays))

    def floats(self) -> NDArray[Any]:
        return self.as_floats(self.decoded())

    def as_floats(self, decoded: Blocks | NDArray[Any]) -> NDArray[Any]:
        if not isinstance(decoded, Blocks):
            return decoded
        columns = slice(self.inputs) if self.order is None else np.argsort(self.order)
        return decoded.floats()[:, columns]
