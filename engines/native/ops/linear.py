from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from engines.models import description
from engines.native.compiler.values import F32, I8, Rows, Value, Vectors
from engines.native.formats.format import BLOCK, PANEL
from engines.native.kernels.activations import RECORD_BYTES, QuantizedRow
from engines.native.kernels.matmul import Matmul
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Matrix

_TASKS_A_THREAD = 4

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
    ) -> None:
        matrix = Matrix(source, inputs, parts, resources.format_of(source.names[0]), tied_to)
        self._matrix = resources.tensor(matrix)
        self._smoothing = matrix.smoothing and resources.tensor(matrix.smoothing)
        self._activations = resources.scratch(matrix.blocks * RECORD_BYTES // 4)
        self.outputs = matrix.outputs
        """With each part's padding."""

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
        matrix, panels = self._matrix, self.outputs // PANEL
        tasks = (rows > 0).select((frame.threads * _TASKS_A_THREAD).minimum(panels), 0)
        with frame.phase(tasks) as task:
            first, end = (bound * panels // tasks for bound in (task, task + 1))
            frame.code.call(
                Matmul(matrix.weight_format),
                activations=frame.scratch(self._activations).first,
                rows=rows,
                weights=frame.weights(matrix) + first * matrix.panel_bytes,
                blocks=matrix.blocks,
                panels=end - first,
                out=out.rows.first + first * PANEL,
                out_stride=out.rows.stride,
                adds=int(out.adds),
            )
