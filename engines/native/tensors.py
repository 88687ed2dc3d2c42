"""Weights as the kernels read them. Each knows its size, and how to make itself of a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.models.description import Linear
from engines.native.formats.format import BLOCK, PANEL, WeightFormat, padded
from engines.native.kernels.matmul import BIAS_BYTES
from engines.weights.checkpoint import Checkpoint

_ROWS_AT_ONCE = 32 * PANEL  # Bounds the copies of a large matrix.


@dataclass(frozen=True)
class Vector:
    """In fp32."""

    name: str
    count: int
    added: float = 0

    @property
    def size(self) -> int:
        return 4 * self.count

    def converted(self, checkpoint: Checkpoint, prefix: str) -> Iterator[NDArray[Any]]:
        stored = checkpoint.read(prefix + self.name, self.count)
        yield stored.astype(np.float32) + np.float32(self.added)


@dataclass(frozen=True)
class Smoothing:
    """Factors that move half of each outlying gain, on a log scale, from inputs into weights."""

    norm: str
    count: int

    @property
    def size(self) -> int:
        return 4 * self.count

    def converted(self, checkpoint: Checkpoint, prefix: str) -> Iterator[NDArray[Any]]:
        """For the inputs."""
        yield 1 / self.for_weights(checkpoint, prefix)

    def for_weights(self, checkpoint: Checkpoint, prefix: str) -> NDArray[np.float32]:
        gains = abs(checkpoint.read(f"{prefix}{self.norm}.weight", self.count).astype(np.float32))
        factors: NDArray[np.float32] = np.sqrt(np.maximum(gains / (np.median(gains) or 1), 1))
        return factors


@dataclass(frozen=True)
class Matrix:
    """Panel after panel. Each part of its outputs is padded to whole panels."""

    source: Linear
    inputs: int
    parts: tuple[int, ...]
    weight_format: WeightFormat
    tied_to: str | None = None
    """What stands in for a source that the checkpoint lacks."""

    @property
    def smoothing(self) -> Smoothing | None:
        return Smoothing(self.source.smoothed_by, self.inputs) if self.source.smoothed_by else None

    @property
    def blocks(self) -> int:
        return padded(self.inputs) // BLOCK

    @property
    def outputs(self) -> int:
        return sum(padded(part, PANEL) for part in self.parts)

    @property
    def panel_bytes(self) -> int:
        return BIAS_BYTES + self.blocks * self.weight_format.block_bytes

    @property
    def size(self) -> int:
        return self.outputs // PANEL * self.panel_bytes

    def converted(self, checkpoint: Checkpoint, prefix: str) -> Iterator[NDArray[Any]]:
        factors = self.smoothing.for_weights(checkpoint, prefix) if self.smoothing else None
        for weight, bias in self._read_parts(checkpoint, prefix):
            for at in range(0, len(weight), _ROWS_AT_ONCE):
                rows, biases = (_whole_panels(a[at : at + _ROWS_AT_ONCE]) for a in (weight, bias))
                rows = rows if factors is None else rows * factors
                parts = biases.astype(np.float32).view(np.uint8), self.weight_format.pack(rows)
                yield np.hstack([part.reshape(len(rows) // PANEL, -1) for part in parts])

    def _read_parts(
        self, checkpoint: Checkpoint, prefix: str
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        names = [prefix + name for name in self.source.names]
        if self.tied_to and f"{names[0]}.weight" not in checkpoint:
            names = [self.tied_to]
        held = [self.parts] if len(names) == 1 else [(part,) for part in self.parts]
        for name, parts in zip(names, held, strict=True):
            *cuts, outputs = accumulate(parts)
            if self.source.transposed:
                weight = checkpoint.read(f"{name}.weight", self.inputs, outputs).T
            else:
                weight = checkpoint.read(f"{name}.weight", outputs, self.inputs)
            bias = (
                checkpoint.read(f"{name}.bias", outputs) if self.source.bias else np.zeros(outputs)
            )
            yield from zip(np.split(weight, cuts), np.split(bias, cuts), strict=True)


Tensor: TypeAlias = Vector | Smoothing | Matrix


def _whole_panels(array: NDArray[Any]) -> NDArray[Any]:
    missing = -len(array) % PANEL
    return np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else array
