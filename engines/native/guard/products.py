"""Each check runs every size of tile, and says whether all came out as in NumPy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.values import F32, I8
from engines.native.formats.format import BLOCK, PANEL, WeightFormat, padded
from engines.native.kernels.activations import QuantizedRow, dequantized, record_bytes, written_rows
from engines.native.kernels.half_matmul import HalfMatmul
from engines.native.kernels.matmul import BIAS_BYTES, Matmul
from engines.native.targets.target import Target
from engines.weights.blocks import Blocks, Scheme
from engines.weights.dtypes import numpy_type
from engines.weights.quantize import nearest

_INPUTS = 768  # More than are unpacked at once.
Floats = NDArray[np.float32]


def normal(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def is_near(ours: Floats, exact: Floats, share: float) -> bool:
    """In each row, by its norm."""
    return bool(
        (np.linalg.norm(ours - exact, axis=1) <= share * np.linalg.norm(exact, axis=1)).all()
    )


@dataclass(frozen=True)
class _Multiply(Kernel):
    PARAMETERS = {"inputs": F32, "rows": None, "room": I8, "rest": I8, "weights": I8, "out": F32}

    weight_format: WeightFormat
    outputs: int
    inputs: int
    terms: int

    def emit(self, code: Code) -> None:
        arrays, rows, blocks = code.arrays, code.integers["rows"], self.inputs // BLOCK
        arithmetic, has_two = self.weight_format.arithmetic, self.terms > 1
        with code.loop(0, rows) as row:
            rest = QuantizedRow(arrays["rest"], row, blocks, arithmetic) if has_two else None
            own = QuantizedRow(arrays["room"], row, blocks, arithmetic, remainder=rest)
            own.write(0, self.inputs, (arrays["inputs"] + row * self.inputs).vector)
        code.call(
            Matmul(self.weight_format), activations=arrays["room"], rows=rows,
            remainders=arrays["rest"] if has_two else 0,
            weights=arrays["weights"], blocks=blocks, panels=self.outputs // PANEL,
            out=arrays["out"], out_stride=self.outputs, adds=0,
        )  # fmt: skip


def multiplied(
    weight_format: WeightFormat, blocks: Blocks, inputs: Floats, target: Target, terms: int = 1
) -> tuple[Floats, Floats]:
    """The product, and the inputs as they were rounded."""
    (outputs, width), arithmetic = blocks.codes.shape, weight_format.arithmetic
    weights = np.pad(weight_format.pack(blocks), [(0, 0), (BIAS_BYTES, 0)])
    records = padded(len(inputs), target.tile_rows) * width // BLOCK
    room, rest = rooms = np.zeros((2, records * record_bytes(arithmetic)), np.uint8)
    out = np.zeros((len(inputs), outputs), np.float32)
    kernel = _Multiply(weight_format, outputs, width, terms)
    places = {"room": room, "rest": rest, "weights": weights, "out": out}
    call(kernel, target, inputs=inputs, rows=len(inputs), **places)
    written = (written_rows(own, width // BLOCK, arithmetic, target) for own in rooms[:terms])
    return out, np.sum([*map(dequantized, written)], axis=0)


def check_matmul(kernel: Matmul, target: Target) -> bool:
    blocks = random_blocks(kernel.weight_format.scheme)
    weights = blocks.floats().T
    for rows in range(1, 2 * target.tile_rows + 1):
        inputs = normal(rows, len(weights))
        out, rounded = multiplied(kernel.weight_format, blocks, inputs, target)
        is_rounded_well = rounded.shape == inputs.shape and is_near(rounded, inputs, 0.03)
        if not (is_rounded_well and is_near(out, rounded @ weights, 1e-4)):
            return False
    return True


def random_blocks(scheme: Scheme) -> Blocks:
    rng, width = np.random.default_rng(0), padded(_INPUTS, scheme.span)
    if scheme.largest_norm:
        return nearest(normal(PANEL, width), scheme)

    def integers(span: int, end: int) -> NDArray[np.uint8]:
        return rng.integers(0, end, (PANEL, width // span), np.uint8)

    scales, offsets = rng.uniform(0.5, 2, (2, PANEL, width // scheme.span))
    scales, offsets = (own.astype(numpy_type(scheme.scale_type)) for own in (scales, offsets))
    blocks = Blocks(scheme, integers(1, 2**scheme.bits), scales)
    match scheme.offsets:
        case "floats":
            return blocks._replace(offsets=offsets)
        case "zero points":
            return blocks._replace(
                offsets=-scales, sub_offsets=integers(scheme.span, 2**scheme.bits)
            )
        case "six bits":
            first, second = (integers(scheme.sub_span, 64) for _ in range(2))
            return blocks._replace(sub_scales=first, offsets=offsets, sub_offsets=second)
    if scheme.sub_span:
        return blocks._replace(sub_scales=integers(scheme.sub_span, 256).view(np.int8))
    return blocks


def check_half_matmul(kernel: HalfMatmul, target: Target) -> bool:
    right = normal(BLOCK, kernel.width).astype(np.float16)
    for rows in range(1, target.tile_rows + 1):
        left, out = (
            normal(rows, kernel.left_stride),
            np.zeros((rows, kernel.out_stride), np.float32),
        )
        call(
            kernel, target, rows=rows, depth=BLOCK, out=out, left=left, right=right, upcoming=right
        )
        if not is_near(out[:, : kernel.width], left[:, :BLOCK] @ right, 1e-4):
            return False
    return True
