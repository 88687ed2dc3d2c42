"""Block quantisation, in the layout that MatMulNBits reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROWS_AT_ONCE = 1024  # Bounds the float32 copies of a large matrix.


@dataclass(frozen=True)
class Quantization:
    bits: int
    block: int


def quantize(
    weight: NDArray[Any], scheme: Quantization
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Codes of shape [rows, blocks, bytes] and scales of shape [rows, blocks]."""
    parts = [
        _quantize_rows(weight[start : start + _ROWS_AT_ONCE].astype(np.float32), scheme)
        for start in range(0, len(weight), _ROWS_AT_ONCE)
    ]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def _quantize_rows(
    rows: NDArray[np.float32], scheme: Quantization
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % scheme.block)])
    blocks = padded.reshape(len(rows), -1, scheme.block)
    zero = 1 << (scheme.bits - 1)
    # Codes reach one step further below zero than above, so the largest weight goes there.
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2)
    scales = extreme / -zero
    steps = np.rint(blocks / np.where(scales == 0, 1, scales))
    codes = np.clip(steps + zero, 0, 2 * zero - 1).astype(np.uint8)
    if scheme.bits == 4:
        codes = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return codes, scales[..., 0].astype(np.float32)
