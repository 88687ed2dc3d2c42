"""The output head. A large one at `q8` has two halves of four bits, and often needs only one."""

from array import array
from dataclasses import dataclass, replace

from engines.models import description
from engines.native.compiler.math import softcap
from engines.native.compiler.values import F32, I64, Array, Rows, Value, Vectors
from engines.native.formats.format import PANEL
from engines.native.ops.bands import Band
from engines.native.ops.linear import Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.ops.shortlist import Shortlist, Wanted
from engines.native.resources import LOGITS, Filled, Resources, Step, Table
from engines.native.stage import Frame
from engines.types import LIKELY_SHARE, LIKELY_TOKENS
from engines.weights.blocks import Q8

_HALVES = replace(Q8, bits=4, zero_point=8, largest_norm=0, terms=2)
_LEAST_TOKENS_TO_HALVE = 2**14


@dataclass(frozen=True)
class _WantedRows(Table):
    FIELDS = {"count": None, "rows": I64, "only_likely": I64, "logits": F32}

    def fill(self, step: Step) -> Filled:
        rows, only_likely, end = array("q"), array("q"), 0
        for span in step.batch:
            end += len(span.tokens)
            rows.extend(range(end - span.logit_rows, end))
            only_likely.extend([span.only_likely] * span.logit_rows)
        logits = step.rows[LOGITS]
        return {"count": len(rows), "rows": rows, "only_likely": only_likely, "logits": logits}


class Head:
    def __init__(
        self, head: description.Head, resources: Resources, *, may_halve: bool = True
    ) -> None:
        self._head = head
        self._norm = build_norm(head.norm, resources, resources.width)
        is_q8 = resources.format_of(head.projection.names[0]) == Q8
        is_halved = may_halve and is_q8 and head.vocab_size >= _LEAST_TOKENS_TO_HALVE
        self._linear = Linear(
            head.projection, resources, resources.width, (head.vocab_size,), head.tied_to,
            in_parts=_HALVES if is_halved else None,
        )  # fmt: skip
        self._wanted = resources.table(_WantedRows())
        # Rough logits put some tokens in the wrong order.
        wanted = Wanted(2 * LIKELY_TOKENS, LIKELY_SHARE)
        self._shortlist = Shortlist(resources, head.vocab_size, wanted) if is_halved else None

    def emit(self, frame: Frame) -> None:
        count, logits = self._logits(frame)

        def inputs(row: Value) -> Vectors:
            return self._norm.of(frame, self._stream(frame, row))

        self._linear.emit(frame, count, inputs, Output(logits))
        if self._shortlist:
            self._add_second_half(frame, self._shortlist)
        self._finish(frame, count, logits)

    def _add_second_half(self, frame: Frame, shortlist: Shortlist) -> None:
        code, (count, logits) = frame.code, self._logits(frame)
        flags, height = frame.table(self._wanted).arrays["only_likely"], code.target.row_alignment
        shortlist.emit(frame, count, logits, self._final, flags)
        room = code.stack(F32, height * PANEL)
        with shortlist.each_panel(frame) as panel, code.loop(0, count, height) as first:
            rows = (count - first).minimum(height)
            with code.when(shortlist.has(frame, first, rows, panel)):
                products = Rows(room + panel * -PANEL, PANEL)
                band = Band(code.value(0), rows, first)
                self._linear.multiply_panel(frame, band, Output(products), panel, range(1, 2))
                with (
                    code.loop(0, rows) as row,
                    code.when(shortlist.has(frame, first + row, 1, panel)),
                ):
                    own = logits[first + row] + panel * PANEL
                    own[0] = own.vector(0, PANEL) + room.vector(row * PANEL, PANEL)

    def _logits(self, frame: Frame) -> tuple[Value, Rows]:
        """How many rows are wanted, and their room."""
        wanted = frame.table(self._wanted)
        return wanted.integers["count"], Rows(wanted.arrays["logits"], self._linear.outputs)

    def _stream(self, frame: Frame, row: Value) -> Array:
        return frame.residual[frame.table(self._wanted).arrays["rows"][row]]

    def _final(self, products: Value) -> Value:
        scaled = products * self._head.scale
        return softcap(scaled, self._head.softcap) if self._head.softcap else scaled

    def _finish(self, frame: Frame, count: Value, logits: Rows) -> None:
        if self._head.scale != 1 or self._head.softcap:
            with (
                frame.each_piece(count, logits.stride, PANEL) as (row, start, end),
                frame.code.loop(start, end, frame.code.lanes) as at,
            ):
                logits[row][at] = self._final(logits[row].vector(at))
