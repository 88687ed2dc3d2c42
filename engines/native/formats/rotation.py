"""A Hadamard rotation of a matmul's inputs, which spreads a huge one over its neighbours.

Weights get the same, so products stay. Some signs are flipped first, or else inputs that are
mostly positive would add up in one place.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.math import hadamard
from engines.native.compiler.values import Array, Value

LARGEST = 256
_SIGNS = np.array([1 - 2 * (pow(n + 1, 128, 257) != 1) for n in range(LARGEST)], np.float32)
"""Legendre's sequence, which has no pattern that a rotation would gather."""


def rotate(floats: Array, size: int) -> None:
    """In place, and not normalised."""
    code, places = floats.code, range(0, size, floats.code.lanes)
    vectors = [floats.vector(at) for at in places]
    signs = (_SIGNS[at : at + code.lanes].tolist() for at in places)
    flipped = [v * Value(code, v.raw.type(own)) for v, own in zip(vectors, signs, strict=True)]
    for at, own in zip(places, hadamard(flipped, size), strict=True):
        floats[at] = own


def of_weights(rows: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Those for rotated inputs. A size of 0 is no rotation."""
    return _times(rows, _matrix(size)) if size else rows


def undone(rows: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    return _times(rows, _matrix(size).T) if size else rows


def _times(rows: NDArray[np.float32], matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    if missing := -rows.shape[1] % len(matrix):
        rows = np.pad(rows, [(0, 0), (0, missing)])
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(len(rows), -1)


@cache
def _matrix(size: int) -> NDArray[np.float32]:
    is_negative = np.bitwise_count(np.arange(size)[:, None] & np.arange(size)) % 2
    matrix: NDArray[np.float32] = np.where(is_negative, -1, 1).astype(np.float32)
    return matrix * _SIGNS[:size, None] / np.float32(size)
