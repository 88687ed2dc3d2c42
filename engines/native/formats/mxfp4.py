"""MXFP4, exactly as it is stored: floats of four bits, and a power of two for each block."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.values import F32, I32, Array, Value
from engines.native.formats.format import BLOCK, GROUP, PANEL, WeightFormat

_HALVES = (0, 1, 2, 3, 4, 6, 8, 12)
"""What a code's three low bits stand for. The fourth is the sign."""
_CODE_BYTES = PANEL * BLOCK // 2
_MANTISSA_BITS = 23


class MXFP4(WeightFormat):
    """An even group is in the low nibbles, and the next in the high ones."""

    bits, zero_point, block_bytes = 5, max(_HALVES), _CODE_BYTES + PANEL

    def pack(self, weights: NDArray[Any]) -> NDArray[np.uint8]:
        """From [outputs, blocks, 17]: pairs of codes, the first in the low nibble; the exponent."""
        stored = weights.reshape(-1, PANEL, *weights.shape[1:]).swapaxes(1, 2)
        codes = np.stack([stored[..., :-1] & 15, stored[..., :-1] >> 4], axis=-1)
        groups = codes.reshape(*stored.shape[:3], -1, GROUP).swapaxes(2, 3)
        nibbles = groups[:, :, 0::2] | (groups[:, :, 1::2] << 4)
        return np.concatenate([nibbles.reshape(*stored.shape[:2], -1), stored[..., -1]], axis=2)

    def codes(self, block: Array, group: int, output: int) -> Value:
        pairs = block.vector(GROUP * (group // 2 * PANEL + output), GROUP * block.code.lanes)
        table = [self.zero_point + sign * halves for sign in (1, -1) for halves in _HALVES]
        return block.code.target.look_up(table, (pairs >> 4 * (group % 2)) & 15)

    def scales(self, block: Array, output: int) -> Value:
        exponents = block.vector(_CODE_BYTES + output).cast("zext", I32)
        return (exponents << _MANTISSA_BITS).cast("bitcast", F32) * 0.5
