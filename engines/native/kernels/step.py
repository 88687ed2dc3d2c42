"""A whole forward pass as one function, which every thread runs."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from engines.native.code import F32, I8, I32, I64, VOID, Array, Code, Value
from engines.native.cpu import InstructionSet
from engines.native.kernels.activations import PackedRow, gated, normalised
from engines.native.kernels.attention import PARTS, Attention
from engines.native.kernels.products import write_product
from engines.native.kernels.tasks import Tasks
from engines.native.layout import PANEL, Layout, Matrix, padded
from engines.onnx.fused.architecture import Architecture

ENTRY = "step"
PARAMETERS = {
    "counters": I64, "threads": None, "weights": I8, "cos": F32, "sin": F32,
    # The batch
    "tokens": None, "positions": I64, "run_count": None, "runs": I64, "pages": I64,
    "logit_count": None, "logit_rows": I64, "residual": F32, "logits": F32,
    # Room to work in
    "packed": I8, "wide": F32, "queries": F32, "partials": F32,
}  # fmt: skip
_TASKS_A_THREAD = 4


def write_step(model: Architecture, bits: int, isa: InstructionSet) -> Any:
    module = ir.Module()
    _Step(module, model, bits, isa).write()
    return module


class _Step:
    def __init__(self, module: Any, model: Architecture, bits: int, isa: InstructionSet) -> None:
        self._module, self._model, self._isa = module, model, isa
        self._layout = Layout(model, bits)
        self._code = code = Code(module, ENTRY, PARAMETERS, isa.lanes)
        self._tasks = Tasks(code, code.arrays["counters"])
        self._tokens = code.integers["tokens"]

    def write(self) -> None:
        code, layout = self._code, self._layout
        with code.loop(0, len(self._model.layers)) as index:
            layer = code.arrays["weights"] + index * layout.layer.size
            self._layer(index, lambda name: (layer + layout.layer.offsets[name]).of(F32))
        head = code.arrays["weights"] + layout.head_offset
        gain, weights = ((head + offset).of(F32) for offset in layout.head.offsets.values())
        matrix, rows = layout.head.matrices["logits"], code.integers["logit_count"]
        self._pack(rows, matrix, self._norm(gain, code.arrays["logit_rows"].__getitem__))
        self._multiply(rows, matrix, weights, "logits", adds=False)
        self._tasks.wait()
        code.end()

    def _layer(self, index: Value, weights: Callable[[str], Array]) -> None:
        code, groups = self._code, self._model.kv_heads
        attention, runs = Attention(code, self._model, self._isa, index), code.integers["run_count"]

        def linear(name: str, fill: Callable[[Value, PackedRow], None], *, adds: bool) -> None:
            matrix = self._layout.layer.matrices[name]
            self._pack(self._tokens, matrix, fill)
            self._multiply(
                self._tokens, matrix, weights(name), "residual" if adds else "wide", adds=adds
            )

        def merge(row: Value, packed: PackedRow) -> None:
            attention.merge(row, code.arrays["positions"][row], packed)

        def gate(row: Value, packed: PackedRow) -> None:
            size = padded(self._model.mlp_size)
            gates = code.arrays["wide"] + row * (2 * size)
            packed.put(0, size, gated(gates, gates + size))

        linear("qkv", self._norm(weights("input_layernorm")), adds=False)
        with self._tasks.phase(runs * groups) as task:
            attention.store(attention.run(task // groups), task % groups, weights)
        # Runs change fastest, so that pages which sequences share are still in the CPU's cache.
        with self._tasks.phase(runs * (groups * PARTS)) as task:
            window = weights("window").of(I32)[0].cast("zext", I64)
            group, part = task // runs // PARTS, task // runs % PARTS
            attention.attend(attention.run(task % runs), group, part, window)
        linear("output", merge, adds=True)
        linear("gate_and_up", self._norm(weights("post_attention_layernorm")), adds=False)
        linear("down", gate, adds=True)

    def _norm(
        self, gain: Array, token_of: Callable[[Value], Value] = lambda row: row
    ) -> Callable[[Value, PackedRow], None]:
        def fill(row: Value, packed: PackedRow) -> None:
            size, epsilon = self._model.hidden_size, self._model.norm_epsilon
            source = self._code.arrays["residual"] + token_of(row) * size
            packed.put(0, size, normalised(self._code, source, gain, size, epsilon))

        return fill

    def _pack(self, rows: Value, matrix: Matrix, fill: Callable[[Value, PackedRow], None]) -> None:
        code, tile = self._code, self._isa.tile_rows
        with (
            self._tasks.phase((rows + (tile - 1)) // tile) as task,
            code.loop(task * tile, (task * tile + tile).at_most(rows)) as row,
        ):
            fill(row, PackedRow(code.arrays["packed"], row, tile, matrix))

    def _multiply(
        self, rows: Value, matrix: Matrix, weights: Array, out: str, *, adds: bool
    ) -> None:
        code = self._code
        count = (rows > 0).choose(
            (code.integers["threads"] * _TASKS_A_THREAD).at_most(matrix.panels), 0
        )
        with self._tasks.phase(count) as task:
            first, end = (bound * matrix.panels // count for bound in (task, task + 1))
            code.call(
                write_product(self._module, self._isa, matrix.bits), VOID,
                code.arrays["packed"], rows,
                weights.of(I8) + first * (matrix.size // matrix.panels), matrix.blocks, end - first,
                code.arrays[out] + first * PANEL, matrix.panels * PANEL, int(adds),
            )  # fmt: skip
