"""A Hadamard rotation of a matmul's inputs, which spreads a huge one over its neighbours.

Weights get the same, so products stay. Some signs are flipped first, or else inputs that are
mostly positive would add up in one place.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.math import hadamard
from engines.native.compiler.values import F32, Array, Value
from engines.native.targets.target import Target

LARGEST = 256
_SIGNS = np.array([1 - 2 * (pow(n + 1, 128, 257) != 1) for n in range(LARGEST)], np.float32)
"""Legendre's sequence, which has no pattern that a rotation would gather."""


def rotate(floats: Array, size: int, *, is_back: bool = False) -> None:
    """In place. There and back multiplies them by `size`."""
    code, places = floats.code, range(0, size, floats.code.lanes)

    def flipped(vectors: list[Value]) -> list[Value]:
        signs = (_SIGNS[at : at + code.lanes].tolist() for at in places)
        return [v * Value(code, v.raw.type(own)) for v, own in zip(vectors, signs, strict=True)]

    given = [floats.vector(at) for at in places]
    rotated = flipped(hadamard(given, size)) if is_back else hadamard(flipped(given), size)
    for at, own in zip(places, rotated, strict=True):
        floats[at] = own


@dataclass(frozen=True)
class _Rotate(Kernel):
    PARAMETERS = {"floats": F32, "count": None}

    size: int
    is_back: bool

    def emit(self, code: Code) -> None:
        with code.loop(0, code.integers["count"], self.size) as at:
            rotate(code.arrays["floats"] + at, self.size, is_back=self.is_back)


def of_weights(rows: NDArray[np.float32], size: int, target: Target) -> NDArray[np.float32]:
    """Those for rotated inputs. A size of 0 is no rotation."""
    return _applied(_Rotate(size, is_back=False), rows, target) if size else rows


def undone(rows: NDArray[np.float32], size: int, target: Target) -> NDArray[np.float32]:
    return _applied(_Rotate(size, is_back=True), rows, target) if size else rows


def _applied(kernel: _Rotate, rows: NDArray[np.float32], target: Target) -> NDArray[np.float32]:
    count, width = rows.shape
    floats = np.zeros((count, width + -width % kernel.size), np.float32)
    np.multiply(rows, 1 / kernel.size, out=floats[:, :width])
    call(kernel, target, floats=floats, count=floats.size)
    return floats
