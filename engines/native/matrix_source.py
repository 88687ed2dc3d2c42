"""Finds a matrix in a checkpoint, however that has fused, stacked or cut it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.models.description import Linear
from engines.native.arrangement import Arrangement
from engines.native.formats.format import BLOCK, padded
from engines.weights.blocks import Blocks, bit_fields, mxfp4_blocks
from engines.weights.checkpoint import TensorNames
from engines.weights.encoded import Encoded

Stored: TypeAlias = tuple[tuple[int, ...], Encoded, NDArray[Any]]
"""Some parts' sizes, their rows, and their biases."""


@dataclass(frozen=True)
class MatrixSource:
    source: Linear
    inputs: int
    parts: tuple[int, ...]
    tied_to: str | None
    experts: int
    arrangement: Arrangement | None

    def stored(self, checkpoint: TensorNames, prefix: str, first: int = 0) -> Iterator[Stored]:
        """From the `first` expert on."""
        source = self.source
        if slab := source.slab:
            [outputs], name = self.parts, f"{prefix}{source.names[0]}.weight"
            rows, columns = (self.inputs, outputs) if source.transposed else (outputs, self.inputs)
            whole = checkpoint.matrix(name, self.experts * slab.rows, columns)
            for start in range(slab.start, len(whole), slab.rows)[first:]:
                own = whole[start : start + rows]
                yield self.parts, own.transposed() if source.transposed else own, np.zeros(outputs)
            return
        if source.beside:
            names = [f"{prefix}{name}.weight" for name in (*source.names, source.beside)]
            halves = [checkpoint.read(name, *self.parts, self.inputs // 2) for name in names]
            # As one array, they would take memory even where only their names are checked.
            yield (
                self.parts,
                Encoded(tuple(halves), self.inputs, _side_by_side),
                np.zeros(self.parts),
            )
            return
        if source.stacked and (
            not source.names or f"{prefix}{source.stacked}.weight" in checkpoint
        ):
            parts, stack, bias = self._read(
                checkpoint, prefix + source.stacked, self.parts, self.experts
            )
            yield from ((parts, stack[n], bias[n]) for n in range(first, self.experts))
            return
        names = [prefix + name for name in source.names]
        if self.tied_to and f"{names[0]}.weight" not in checkpoint:
            names = [self.tied_to]
        for expert in range(first, self.experts):
            sizes = iter(self.parts)
            for name, count in zip(names, source.held(len(self.parts)), strict=True):
                yield self._read(checkpoint, name.format(expert), tuple(islice(sizes, count)))

    def _read(
        self, checkpoint: TensorNames, name: str, parts: tuple[int, ...], *stack: int
    ) -> Stored:
        shape, read, has_bias = (*stack, sum(parts)), checkpoint.read, self.source.has_bias(name)
        if self.arrangement:
            sizes = sum(parts), self.inputs
            weights, bias = self.arrangement.read(checkpoint, name, *sizes, has_bias=has_bias)
            return parts, Encoded.of(weights), bias
        if self.source.is_mxfp4:
            codes = checkpoint.packed(
                f"{name}_blocks", *shape, padded(self.inputs) // BLOCK, BLOCK // 2
            )
            exponents = checkpoint.packed(f"{name}_scales", *shape, padded(self.inputs) // BLOCK)
            stored = Encoded((codes, exponents), self.inputs, _mxfp4)
        else:
            transposed = self.source.transposed
            stored = checkpoint.matrix(f"{name}.weight", *shape, self.inputs, transposed=transposed)
        bias = read(f"{name}.bias", *shape) if has_bias else np.broadcast_to(0, shape)
        return parts, stored, bias


def _mxfp4(codes: NDArray[np.uint8], exponents: NDArray[np.uint8]) -> Blocks:
    return mxfp4_blocks(bit_fields(codes.reshape(len(codes), -1), 4), exponents)


def _side_by_side(*arrays: NDArray[Any]) -> NDArray[Any]:
    return np.hstack(arrays)
