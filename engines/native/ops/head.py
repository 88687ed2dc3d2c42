from array import array
from dataclasses import dataclass

from engines.models import description
from engines.native.compiler.math import softcap
from engines.native.compiler.values import F32, I64, Array, Rows, Value, Vectors
from engines.native.formats.format import PANEL
from engines.native.ops.linear import Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.resources import LOGITS, Filled, Resources, Step, Table
from engines.native.stage import Frame


@dataclass(frozen=True)
class _WantedRows(Table):
    FIELDS = {"count": None, "rows": I64, "logits": F32}

    def fill(self, step: Step) -> Filled:
        rows, end = array("q"), 0
        for span in step.batch:
            end += len(span.tokens)
            rows.extend(range(end - span.logit_rows, end))
        return {"count": len(rows), "rows": rows, "logits": step.rows[LOGITS]}


class Head:
    def __init__(self, head: description.Head, resources: Resources) -> None:
        self._head = head
        self._norm = build_norm(head.norm, resources, resources.width)
        self._linear = Linear(
            head.projection, resources, resources.width, (head.vocab_size,), head.tied_to
        )
        self._wanted = resources.table(_WantedRows())

    def emit(self, frame: Frame) -> None:
        count, logits = self._logits(frame)

        def inputs(row: Value) -> Vectors:
            return self._norm.of(frame, self._stream(frame, row))

        self._linear.emit(frame, count, inputs, Output(logits))
        self._finish(frame, count, logits)

    def _logits(self, frame: Frame) -> tuple[Value, Rows]:
        """How many rows are wanted, and their room."""
        wanted = frame.table(self._wanted)
        return wanted.integers["count"], Rows(wanted.arrays["logits"], self._linear.outputs)

    def _stream(self, frame: Frame, row: Value) -> Array:
        return frame.residual[frame.table(self._wanted).arrays["rows"][row]]

    def _finish(self, frame: Frame, count: Value, logits: Rows) -> None:
        code, head = frame.code, self._head
        if head.scale != 1 or head.softcap:
            with (
                frame.each_piece(count, logits.stride, PANEL) as (row, start, end),
                code.loop(start, end, code.lanes) as at,
            ):
                scaled = logits[row].vector(at) * head.scale
                logits[row][at] = softcap(scaled, head.softcap) if head.softcap else scaled
