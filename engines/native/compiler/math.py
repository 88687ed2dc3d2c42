"""Functions of floats, from plain arithmetic, so that every target gives the same bits."""

import math

from engines.native.compiler.values import F32, I32, Value

LOG2_E = math.log2(math.e)
# Added to a float, it leaves the nearest whole number in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
_MANTISSA_BITS = 23


def fma(first: Value, second: Value, total: Value) -> Value:
    first, second = first.paired(second)
    return first.intrinsic("fma", second, total)


def reciprocal(x: Value) -> Value:
    return x.code.constant(1, F32) / x


def rounded(x: Value) -> Value:
    """To 32-bit integers. Unlike a conversion, it is defined for NaN."""
    return (x + _ROUNDER).cast("bitcast", I32) - _ROUNDER_BITS


def exp2(x: Value) -> Value:
    """Within a few millionths, and exactly 1 at 0."""
    x = x.maximum(-60).minimum(60)  # Smaller results would lead to slow, subnormal sums.
    whole = rounded(x)
    fraction = x - whole.cast("sitofp", F32)
    last, *others = (math.log(2) ** n / math.factorial(n) for n in range(5, -1, -1))
    power = x.code.constant(last, F32)
    for coefficient in others:
        power = fma(fraction, power, x.code.constant(coefficient, F32))
    return (power.cast("bitcast", I32) + (whole << _MANTISSA_BITS)).cast("bitcast", F32)


def silu(x: Value) -> Value:
    return x / (exp2(x * -LOG2_E) + 1)


def gelu_tanh(x: Value) -> Value:
    """As x times a sigmoid, which (1 + tanh) / 2 is."""
    inner = (x * x * 0.044715 + 1) * x
    return x / (exp2(inner * (-2 * math.sqrt(2 / math.pi) * LOG2_E)) + 1)


def softcap(x: Value, cap: float) -> Value:
    """cap * tanh(x / cap)"""
    power = exp2(x * (2 * LOG2_E / cap))
    return (power - 1) / (power + 1) * cap
