"""Each weight format's matmul, against the `gguf` package's reading of the same bytes."""

import ctypes
from dataclasses import dataclass

import gguf
import numpy as np
import pytest

from engines.gguf.types import EXACT, type_named
from engines.native.compiler.code import Kernel
from engines.native.compiler.jit import address_of
from engines.native.compiler.values import F32, I8
from engines.native.formats.dtypes import format_for
from engines.native.formats.format import BLOCK, PANEL, WeightFormat
from engines.native.kernels.activations import QuantizedRow, dequantized, written_rows
from engines.native.kernels.matmul import Matmul
from engines.native.targets.host import host_targets
from engines.weights.blocks import Q8
from engines.weights.quantize import nearest
from tests.gguf_files import Type, quantized

OUTPUTS, INPUTS = 64, 768  # More blocks than are unpacked at once.


@dataclass(frozen=True)
class Product(Kernel):
    PARAMETERS = {"inputs": F32, "rows": None, "room": I8, "weights": I8, "out": F32}

    weight_format: WeightFormat

    def emit(self, code):
        arrays, rows, blocks = code.arrays, code.integers["rows"], INPUTS // BLOCK
        with code.loop(0, rows) as row:
            own = QuantizedRow(arrays["room"], row, blocks, self.weight_format.arithmetic)
            own.write(0, INPUTS, (arrays["inputs"] + row * INPUTS).vector)
        code.call(
            Matmul(self.weight_format), activations=arrays["room"], rows=rows,
            weights=arrays["weights"], blocks=blocks, panels=OUTPUTS // PANEL,
            out=arrays["out"], out_stride=OUTPUTS, adds=0,
        )  # fmt: skip


def product(blocks, inputs, target):
    """With the inputs as they were rounded."""
    weight_format = format_for(blocks.scheme)
    weights = np.pad(weight_format.pack(blocks), [(0, 0), (4 * PANEL, 0)])
    room, out = np.zeros(10**5, np.uint8), np.empty((len(inputs), OUTPUTS), np.float32)
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)(address_of(Product(weight_format), target))
    run(inputs.ctypes.data, len(inputs), room.ctypes.data, weights.ctypes.data, out.ctypes.data)
    rows = written_rows(room, INPUTS // BLOCK, weight_format.arithmetic, target.tile_rows)
    return out, dequantized(rows)


@pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)
@pytest.mark.parametrize("name", EXACT)
def test_stored_weights_are_multiplied_with_no_second_rounding(name, target):
    rng = np.random.default_rng(0)
    stored = quantized(rng.normal(0, 1, (OUTPUTS, INPUTS)).astype(np.float32), Type[name])
    blocks = type_named(name).encoded(stored).decoded()
    np.testing.assert_array_equal(blocks.floats(), gguf.dequantize(stored, Type[name]))
    # The largest products, all of one sign, would overflow any sum that is too narrow.
    blocks.codes[0] = np.argmax(blocks.scheme.levels or range(2**blocks.scheme.bits))
    inputs = rng.normal(0, 1, (15, INPUTS)).astype(np.float32)
    inputs[:3] = [[1], [-1], [0]]
    inputs[2, ::2] = 1
    together, rounded = product(blocks, inputs, target)
    exact = rounded.astype(np.float64) @ blocks.floats().T
    np.testing.assert_allclose(together, exact, rtol=1e-5, atol=2e-4)
    for count in range(1, target.tile_rows + 1):
        np.testing.assert_array_equal(product(blocks, inputs[:count], target)[0], together[:count])


@pytest.mark.parametrize("target", host_targets(), ids=lambda target: target.name)
def test_no_input_overflows_a_sum_of_q8(target):
    rng, shape = np.random.default_rng(0), (OUTPUTS, INPUTS)
    weights = rng.normal(0, 1, shape) * (rng.random(shape) < np.linspace(0.05, 1, OUTPUTS)[:, None])
    weights[0], weights[1], weights[2], weights[3, 2::4] = 1, np.sign(weights[-1]), 0, 0
    blocks = nearest(weights, Q8)
    assert (abs(blocks.floats() - weights) <= abs(weights).max(axis=1, keepdims=True) / 110).all()
    inputs = np.concatenate([blocks.floats(), -blocks.floats()[:9]])  # Each is some row's worst.
    inputs[2] = inputs[66] = 1
    together, rounded = product(blocks, inputs, target)
    np.testing.assert_allclose(together, rounded @ blocks.floats().T, rtol=1e-5, atol=2e-4)
