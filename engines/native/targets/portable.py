"""Plain LLVM vectors, for any 64-bit CPU. Nothing here needs a function of a runtime library."""

from collections.abc import Sequence

from engines.native.compiler.code import Code
from engines.native.compiler.values import F16, F32, I16, I32, Value
from engines.native.targets.schedule import Schedule
from engines.native.targets.target import (
    LARGEST_INPUT,
    Dot,
    Products,
    SignedProducts,
    Target,
    Weights,
)

# As the bits of floats. A half's mantissa is shorter by `_DROPPED` bits.
_DROPPED, _REBIAS, _LEAST_NORMAL, _INFINITY, _ONE_HALF = (
    13,
    112 << 23,
    113 << 23,
    255 << 23,
    126 << 23,
)
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN, _LEAST_NORMAL_HALF = 0x8000, 0x7C00, 0x7E00, 0x400


class _PlainDot(Dot):
    def __init__(self, start: Value) -> None:
        self._sum = start

    def add(self, weights: Value, inputs: Value) -> None:
        """As sums of two products of words, for which most CPUs have an instruction."""
        for own, other in zip(_words(weights), _words(inputs), strict=True):
            products = own.cast("sext", I32) * other.cast("sext", I32)
            first, second = (products.shuffle(range(n, products.lanes, 2)) for n in range(2))
            self._sum += first + second

    def total(self) -> Value:
        return self._sum


def _words(bytes_: Value) -> tuple[Value, Value]:
    """Of every other byte, and of the rest."""
    both = bytes_.bitcast(I16, bytes_.lanes // 2)
    return (both << 8).signed_shift(8), both.signed_shift(8)


class Portable(Target):
    largest_code = LARGEST_INPUT
    multiply_add = "fmuladd"  # Fused only where the CPU can.

    def dot(self, start: Value, run: int) -> Dot:
        return _PlainDot(start)

    def products(self, weights: Weights) -> Products:
        return SignedProducts(self, weights)

    def from_halves(self, halves: Value) -> Value:
        bits = halves.cast("bitcast", I16).cast("zext", I32)
        size = bits & _HALF_SIGN - 1
        small = (size.cast("sitofp", F32) * 2**-24).cast("bitcast", I32)
        normal = (size << _DROPPED) + _REBIAS
        wide = (size < _LEAST_NORMAL_HALF).select(small, normal)
        wide = (size >= _HALF_INFINITY).select(wide | _INFINITY, wide)
        return (wide | (bits & _HALF_SIGN) << 16).cast("bitcast", F32)

    def to_halves(self, floats: Value) -> Value:
        """To the nearest, and of two to the even one."""
        size = (magnitude := floats.intrinsic("fabs")).cast("bitcast", I32)
        small = (magnitude + 0.5).cast("bitcast", I32) - _ONE_HALF  # The addition rounds it.
        nudged = size + (2 ** (_DROPPED - 1) - 1) + ((size >> _DROPPED) & 1)
        normal = ((nudged - _REBIAS) >> _DROPPED).minimum(_HALF_INFINITY)
        bits = (size < _LEAST_NORMAL).select(small, normal)
        bits = (size <= _INFINITY).select(bits, _HALF_NAN)
        sign = (floats.cast("bitcast", I32) >> 16) & _HALF_SIGN
        return (bits | sign).cast("trunc", I16).cast("bitcast", F16)

    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        found = nibbles.paired(table[0])[1]
        for nibble, entry in enumerate(table):
            found = nibbles.equals(nibble).select(nibbles.paired(entry)[1], found)
        return found

    def pause(self, code: Code) -> None:
        """No instruction for that is common to all."""


_SCHEDULE = Schedule(3, 1, 0, token_cost=0.5, float_vectors=(2, 2), spins=50_000)
PORTABLE = Portable("portable", "", (), 4, _SCHEDULE)
