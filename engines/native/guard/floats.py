"""What norms, activations, rotations and recurrences are made of."""

from dataclasses import dataclass

import numpy as np

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.math import (
    dot,
    fma,
    from_bfloat16,
    silu,
    softcap,
    softplus,
    to_bfloat16,
)
from engines.native.compiler.values import F32, Rows
from engines.native.guard.products import is_near, normal
from engines.native.targets.target import Target

_SIZE = 64


@dataclass(frozen=True)
class FloatFunctions(Kernel):
    PARAMETERS = {"inputs": F32, "out": F32}

    def emit(self, code: Code) -> None:
        inputs, out = code.arrays["inputs"].vector, Rows(code.arrays["out"], _SIZE)
        norm = dot(code, inputs, inputs, _SIZE).intrinsic("sqrt")
        with code.loop(0, _SIZE, code.lanes) as at:
            x = inputs(at)
            results = [x / norm, silu(x), softplus(x), softcap(x, 2), fma(x, x, x)]
            results.append(from_bfloat16(to_bfloat16(x)))
            for row, result in enumerate(results):
                out[row][at] = result


def check_floats(kernel: FloatFunctions, target: Target) -> bool:
    x = ((4 * normal(_SIZE)).view(np.uint32) & 0xFFFF0000).view(np.float32)  # Each is a bfloat16.
    smooth = x / (1 + np.exp(-x)), np.log1p(np.exp(x)), 2 * np.tanh(x / 2)
    exact = np.stack([x / np.linalg.norm(x), *smooth, x * x + x, x])
    out = np.zeros_like(exact)
    call(kernel, target, inputs=x, out=out)
    return is_near(out, exact, 1e-4)
