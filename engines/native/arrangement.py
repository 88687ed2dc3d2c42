"""Weights that the kernels need in another order than they are stored in."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from engines.models.encoder import Patches
from engines.models.rope import Rope
from engines.native.formats.format import padded
from engines.weights.checkpoint import TensorNames


@dataclass(frozen=True)
class HeadOrder:
    """Each head in whole blocks, with RoPE's pairs in its two halves. Zeros fill those."""

    dim: int
    pairs_within_halves: bool

    @classmethod
    def of(cls, dim: int, rope: Rope | None) -> Self | None:
        """None where they are right as they are stored."""
        within = bool(rope and rope.axial == "within")
        return cls(dim, within) if within or dim != padded(dim) else None

    def stored(self, count: int) -> int:
        """Of that many dimensions, in whole heads."""
        return count // padded(self.dim) * self.dim

    def applied(self, stored: NDArray[Any], axis: int = -1) -> NDArray[Any]:
        heads = np.moveaxis(stored, axis, -1)
        others, half = heads.shape[:-1], self.dim // 2
        if self.pairs_within_halves:
            quarters = heads.reshape(*others, -1, 2, 2, half // 2)
            heads = quarters[..., ::-1, :, :].swapaxes(-3, -2)
        halves = heads.reshape(*others, -1, half)
        filling = [(0, 0)] * (halves.ndim - 1) + [(0, padded(self.dim) // 2 - half)]
        return np.moveaxis(np.pad(halves, filling).reshape(*others, -1), -1, axis)


@dataclass(frozen=True)
class Arrangement:
    """How a matrix differs from what is stored."""

    outputs: HeadOrder | None = None
    inputs: HeadOrder | None = None
    patches: Patches | None = None
    """Their inputs are then in the order of pixels: row, column and channel."""
    interleaved: int = 1
    """Its inputs are that many vectors, one after another. As it is stored, they take turns."""
    is_convolution: bool = False
    """Then those turns are the last of three axes."""

    def read(
        self, checkpoint: TensorNames, name: str, outputs: int, inputs: int, *, has_bias: bool
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        rows = self.outputs.stored(outputs) if self.outputs else outputs
        bias = checkpoint.read(f"{name}.bias", rows) if has_bias else np.zeros(rows)
        if patches := self.patches:
            return _still(checkpoint, f"{name}.weight", rows, patches).mT.reshape(
                rows, inputs
            ), bias
        columns = self.inputs.stored(inputs) if self.inputs else inputs
        shape = (
            (columns // self.interleaved, self.interleaved) if self.is_convolution else [columns]
        )
        weights = checkpoint.read(f"{name}.weight", rows, *shape)
        if self.interleaved > 1:
            weights = weights.reshape(rows, -1, self.interleaved).mT.reshape(rows, columns)
        if self.outputs:
            weights, bias = self.outputs.applied(weights, 0), self.outputs.applied(bias)
        return self.inputs.applied(weights) if self.inputs else weights, bias


def _still(checkpoint: TensorNames, name: str, rows: int, patches: Patches) -> NDArray[np.float32]:
    """As [rows, channel, pixel]. Every frame is the same image, so their weights add up."""
    pixels, frames = patches.size**2, (patches.frames,) * bool(patches.frames)
    if patches.stored == "by frame":
        flat = checkpoint.read(name, rows, 3 * pixels * max(1, patches.frames))
        kernel = flat.reshape(rows, -1, 3, pixels).swapaxes(1, 2)
    else:
        kernel = checkpoint.read(name, rows, 3, *frames, patches.size, patches.size)
    still: NDArray[np.float32] = kernel.reshape(rows, 3, -1, pixels).astype(np.float32).sum(axis=2)
    return still
