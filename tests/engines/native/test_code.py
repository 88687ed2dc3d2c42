"""The language that kernels are written in."""

import ctypes
import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytest

from engines.native.compiler import math as kernel_math
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import address_of, function_of
from engines.native.compiler.values import F32, Variable
from engines.native.targets.host import TARGETS, host_targets


@dataclass(frozen=True)
class Mapped(Kernel):
    PARAMETERS = {"values": F32, "count": None}

    name: str
    function: Any

    def emit(self, code):
        values = code.arrays["values"]
        with code.loop(0, code.integers["count"], code.lanes) as at:
            values[at] = self.function(values.vector(at))


@dataclass(frozen=True)
class Rotation(Kernel):
    PARAMETERS = {"values": F32}

    def emit(self, code):
        values, places = code.arrays["values"], range(0, 128, code.lanes)
        for at, own in zip(
            places, kernel_math.hadamard([*map(values.vector, places)], 64), strict=True
        ):
            values[at] = own


@pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)
def test_the_rotation_is_hadamards_of_each_run(target):
    values = np.random.default_rng(0).integers(-99, 99, (2, 64)).astype(np.float32)
    expected = values @ reduce(np.kron, [[[1, 1], [1, -1]]] * 6)
    function_of(Rotation(), target)(values.ctypes.data)
    np.testing.assert_array_equal(values, expected)


MISTAKES = {
    "if": lambda x: x if x > 0 else x * 2,
    "equals": lambda x: x if x == x * 2 else x * 3,
    "differs": lambda x: x if x != 0 else x * 2,
    "or": lambda x: x or x * 2,
    "max": lambda x: max(x, x * 2),
    "a chain": lambda x: 0 < x <= 1,
    "an array": lambda x: x if x.code.arrays["values"] else x * 2,
    "a variable": lambda x: x if Variable(x) else x * 2,
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_kernel_value_in_a_python_condition_raises(name):
    with pytest.raises(TypeError, match=r"Code\.when"):
        Code(Mapped(name, MISTAKES[name]), TARGETS[0])


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


FUNCTIONS = {
    "silu": (kernel_math.silu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
    "gelu_tanh": (kernel_math.gelu_tanh, gelu_tanh),
    "softcap": (lambda x: kernel_math.softcap(x, 30), lambda x: 30 * np.tanh(x / 30)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_equal_numpy_and_keep_nan(name):
    ours, exact = FUNCTIONS[name]
    values = np.array([*np.linspace(-9, 9, 1019), -1e4, -99, 99, 1e4, np.nan], np.float32)
    expected = exact(values.astype(np.float64))
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
    signature(address_of(Mapped(name, ours), host_targets()[0]))(values.ctypes.data, len(values))
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-4)
