import math

from engines.native.code import F32, I32, Value

LOG2_E = math.log2(math.e)
# Added to a float, it leaves the nearest whole number in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
_MANTISSA_BITS = 23


def multiply_add(first: Value, second: Value, total: Value) -> Value:
    first, second = first.paired(second)
    return first.intrinsic("fma", second, total)


def rounded(x: Value) -> Value:
    """To 32-bit integers. Unlike a conversion, it is defined for NaN."""
    return (x + _ROUNDER).cast("bitcast", I32) - _ROUNDER_BITS


def exp2(x: Value) -> Value:
    """Within a few millionths, and exactly 1 at 0."""
    x = x.at_least(-60).at_most(60)  # Smaller results would lead to slow, subnormal sums.
    whole = rounded(x)
    fraction = x - whole.cast("sitofp", F32)
    last, *others = (math.log(2) ** n / math.factorial(n) for n in range(5, -1, -1))
    power = x.code.constant(last, F32)
    for coefficient in others:
        power = multiply_add(fraction, power, x.code.constant(coefficient, F32))
    return (power.cast("bitcast", I32) + (whole << _MANTISSA_BITS)).cast("bitcast", F32)
