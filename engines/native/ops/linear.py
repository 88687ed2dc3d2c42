from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeAlias

from engines.models import description
from engines.native.compiler.values import F32, I8, Operand, Rows, Value, Vectors
from engines.native.formats.format import BLOCK, PANEL, padded
from engines.native.formats.mxfp4 import MXFP4
from engines.native.kernels.activations import RECORD_BYTES, QuantizedRow
from engines.native.kernels.matmul import Matmul
from engines.native.resources import SCRATCH_ROWS, Resources
from engines.native.stage import Frame
from engines.native.tensors import Matrix

TASKS_A_THREAD = 4

Inputs: TypeAlias = Callable[[Value], Vectors]
"""By row. A norm or an activation is so computed on the way into a matmul, and never stored."""


@dataclass(frozen=True)
class Output:
    rows: Rows
    adds: bool = False


class Linear:
    def __init__(
        self,
        source: description.Linear,
        resources: Resources,
        inputs: int,
        parts: tuple[int, ...],
        tied_to: str | None = None,
        *,
        experts: int = 1,
        rows: int = SCRATCH_ROWS,
    ) -> None:
        name = source.stacked or source.names[0]
        weight_format = MXFP4() if source.is_mxfp4 else resources.format_of(name)
        matrix = Matrix(source, inputs, parts, weight_format, tied_to, experts)
        self._matrix = resources.tensor(matrix)
        self._smoothing = matrix.smoothing and resources.tensor(matrix.smoothing)
        self._activations = resources.scratch(matrix.blocks * RECORD_BYTES // 4, rows)
        self.size = matrix.size
        *self.starts, self.outputs = accumulate((padded(p, PANEL) for p in parts), initial=0)
        """Where each part starts, and where the last one's padding ends."""

    def emit(self, frame: Frame, rows: Value, inputs: Inputs, out: Output) -> None:
        with frame.each_row(rows) as row:
            values = self._smoothed(frame, inputs(row))
            self.input_row(frame, row).write(0, self._matrix.blocks * BLOCK, values)
        self.multiply(frame, rows, out)

    def _smoothed(self, frame: Frame, values: Vectors) -> Vectors:
        if not self._smoothing:
            return values
        factors = frame.weights(self._smoothing).of(F32)
        return lambda at: values(at) * factors.vector(at)

    def input_row(self, frame: Frame, row: Value) -> QuantizedRow:
        activations = frame.scratch(self._activations).first.of(I8)
        zero_point = self._matrix.weight_format.zero_point
        return QuantizedRow(activations, row, self._matrix.blocks, zero_point)

    def multiply(self, frame: Frame, rows: Value, out: Output) -> None:
        """For input rows that an earlier phase has written."""
        most = (frame.threads * TASKS_A_THREAD).minimum(self.outputs // PANEL)
        tasks = (rows > 0).select(most, 0)
        with frame.phase(tasks) as task:
            self.multiply_piece(frame, rows, out, task, tasks)

    def multiply_piece(
        self,
        frame: Frame,
        rows: Value,
        out: Output,
        piece: Value,
        pieces: Value,
        first_row: Operand = 0,
        expert: Operand = 0,
    ) -> None:
        """Some of the outputs, for rows from the start of a tile on."""
        matrix, panels = self._matrix, self.outputs // PANEL
        first, end = (bound * panels // pieces for bound in (piece, piece + 1))
        frame.code.call(
            Matmul(matrix.weight_format),
            activations=frame.scratch(self._activations)[first_row],
            rows=rows,
            weights=frame.weights(matrix) + (first + expert * panels) * matrix.panel_bytes,
            blocks=matrix.blocks,
            panels=end - first,
            out=out.rows[first_row] + first * PANEL,
            out_stride=out.rows.stride,
            adds=int(out.adds),
        )
