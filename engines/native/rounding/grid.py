"""The values that a block's codes stand for. Arrays are [panels, places in a row, 32 outputs]."""

from engines.native.compiler.math import fma, reciprocal, rounded
from engines.native.compiler.values import F32, Value
from engines.weights.blocks import Scheme

FIELDS = {"scales": F32, "offsets": F32, "sub_scales": F32, "sub_offsets": F32}


def inverse(x: Value) -> Value:
    """Or 0, for 0."""
    return (x.intrinsic("fabs") > 1e-30).select(reciprocal(x), 0)


def whole(x: Value, lowest: float, highest: float) -> Value:
    return rounded(x.maximum(lowest).minimum(highest), 1).cast("sitofp", F32)


class Grid:
    """offset + step * level, for a vector of outputs."""

    def __init__(self, scheme: Scheme, step: Value, offset: Value) -> None:
        self.step, self.offset, self._inverse = step, offset, inverse(step)
        self._levels = -scheme.zero_point, 2**scheme.bits - 1 - scheme.zero_point

    def level(self, weight: Value) -> Value:
        return whole((weight - self.offset) * self._inverse, *self._levels)

    def value(self, level: Value) -> Value:
        return fma(level, self.step, self.offset)
