"""Block quantisation, with codes that count from the most negative value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from engines.errors import LoadError
from engines.weights.blocks import Blocks, Scheme
from engines.weights.dtypes import numpy_type

_ROWS_AT_ONCE = 1024  # Bounds the float32 copies of a large matrix.
_NORM_MARGIN = 3.1  # What rounding the codes and the scale can add.


@dataclass(frozen=True)
class Quantization:
    bits: int
    block: int
    scale_type: DTypeLike = np.float32
    largest_norm: int = 0
    """As in a `Scheme`."""


def quantize(weight: NDArray[Any], scheme: Quantization) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Codes of shape [rows, blocks, block], a byte each, and scales of shape [rows, blocks]."""
    parts = [
        _quantize_rows(weight[start : start + _ROWS_AT_ONCE].astype(np.float32, copy=False), scheme)
        for start in range(0, len(weight), _ROWS_AT_ONCE)
    ]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def check_finite(*arrays: NDArray[Any]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise LoadError("its weights hold NaN or infinity. Download it again")


def nearest(weight: NDArray[Any], scheme: Scheme) -> Blocks:
    """For a scheme that has only codes and scales."""
    if scheme.levels:
        return _unbiased(weight, scheme)
    own = Quantization(scheme.bits, scheme.span, numpy_type(scheme.scale_type), scheme.largest_norm)
    codes, scales = quantize(weight, own)
    return Blocks(scheme, codes.reshape(len(codes), -1), scales)


def _unbiased(weight: NDArray[Any], scheme: Scheme) -> Blocks:
    """To four even levels, for weights that a rotation has made normal. Products do not shrink."""
    check_finite(spans := weight.astype(np.float32, copy=False).reshape(-1, scheme.span))
    squares = np.einsum("ij,ij->i", spans, spans)
    step = np.sqrt(squares / scheme.span)[:, None]  # The best for a normal distribution.
    codes = sum((spans >= bound * step).view(np.uint8) for bound in (-1, 0, 1))
    levels = np.array(scheme.levels, np.float32).take(codes)
    scales = squares / np.einsum("ij,ij->i", spans, levels).clip(1e-30)
    blocks = Blocks(scheme, np.asarray(codes), scales.astype(numpy_type(scheme.scale_type)))
    return blocks.mapped(lambda field: field.reshape(len(weight), -1))


def _quantize_rows(
    rows: NDArray[np.float32], scheme: Quantization
) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    if missing := -rows.shape[1] % scheme.block:
        rows = np.pad(rows, [(0, 0), (0, missing)])
    # NumPy reduces a short last axis slowly, and each large temporary costs page faults.
    places = rows.reshape(-1, scheme.block).T.copy()
    check_finite(highest := places.max(axis=0), lowest := places.min(axis=0))
    zero = 1 << (scheme.bits - 1)
    # Codes reach one step further below zero than above, so the largest weight goes there.
    scales = np.where(highest > -lowest, highest, lowest) / -zero
    if scheme.largest_norm:
        places /= np.where(scales == 0, 1, scales)
        halves = places.reshape(-1, 8, 2, 2, len(scales))
        norms = np.sqrt(np.einsum("nghpb,nghpb->nhb", halves, halves).max(axis=(0, 1)))
        scales *= np.maximum(1, norms / (scheme.largest_norm - _NORM_MARGIN))
    scales = scales.astype(scheme.scale_type).reshape(len(rows), -1)
    steps = places.reshape(*scales.shape, scheme.block)
    divisors = np.where(scales == 0, 1, scales.astype(np.float32))
    np.divide(rows.reshape(steps.shape), divisors[..., None], out=steps)
    np.rint(steps, out=steps)
    steps += zero
    return steps.clip(0, 2 * zero - 1, out=steps).astype(np.uint8), scales
