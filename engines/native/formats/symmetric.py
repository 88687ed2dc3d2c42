"""Codes that are rounded to the nearest, followed by a bf16 scale for each output."""

from abc import abstractmethod
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from engines.native.compiler.math import from_bfloat16
from engines.native.compiler.values import I16, Array, Value
from engines.native.formats.format import BLOCK, GROUP, PANEL, WeightFormat
from engines.weights.quantize import Quantization, quantize

_SCALE_BYTES = 2 * PANEL


class _Symmetric(WeightFormat):
    def pack(self, weights: NDArray[Any]) -> NDArray[np.uint8]:
        codes, scales = quantize(weights, Quantization(self.bits, BLOCK, bfloat16))
        panels, blocks = len(codes) // PANEL, codes.shape[1]
        groups = codes.reshape(panels, PANEL, blocks, -1, GROUP).transpose(0, 2, 3, 1, 4)
        scales = scales.reshape(panels, PANEL, blocks).transpose(0, 2, 1).copy().view(np.uint8)
        return np.concatenate([self._stored(groups).reshape(panels, blocks, -1), scales], axis=2)

    def scales(self, block: Array, output: int) -> Value:
        return from_bfloat16((block + (self.block_bytes - _SCALE_BYTES)).of(I16).vector(output))

    @abstractmethod
    def _stored(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """From [panels, blocks, groups, outputs, 4]."""

    @staticmethod
    def _bytes(block: Array, row: int, output: int) -> Value:
        return block.vector(GROUP * (row * PANEL + output), GROUP * block.code.lanes)


class Q8(_Symmetric):
    bits, zero_point, block_bytes = 8, 128, PANEL * BLOCK + _SCALE_BYTES

    def _stored(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return codes

    def codes(self, block: Array, group: int, output: int) -> Value:
        return self._bytes(block, group, output)


class Q4(_Symmetric):
    """An even group is in the low nibbles, and the next in the high ones."""

    bits, zero_point, block_bytes = 4, 8, PANEL * BLOCK // 2 + _SCALE_BYTES

    def _stored(self, codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return codes[:, :, 0::2] | (codes[:, :, 1::2] << np.uint8(4))

    def codes(self, block: Array, group: int, output: int) -> Value:
        return (self._bytes(block, group // 2, output) >> 4 * (group % 2)) & 15
