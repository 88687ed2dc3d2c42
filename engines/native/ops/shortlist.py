"""From rough logits to the panels of a head that are worth scoring exactly, for each row alone."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from engines.native.compiler.math import LOG2_E
from engines.native.compiler.values import F32, Array, Rows, Value, Variable
from engines.native.formats.format import PANEL, padded
from engines.native.resources import Resources
from engines.native.sampling.records import LARGEST
from engines.native.sampling.selection import bisect, sum_within, weight_at
from engines.native.stage import Frame

_PANELS_A_TASK = 8


@dataclass(frozen=True)
class Wanted:
    panels: int
    """At least that many, by their best logits."""
    share: float = 0
    """And enough to hold that much of the probability."""


class Shortlist:
    def __init__(self, resources: Resources, vocab_size: int, wanted: Wanted) -> None:
        self._size, self._panels, self._wanted = vocab_size, -(-vocab_size // PANEL), wanted
        self._tops, self._weights = (resources.scratch(padded(self._panels + 1)) for _ in range(2))

    def emit(
        self,
        frame: Frame,
        count: Value,
        logits: Rows,
        final: Callable[[Value], Value],
        only_likely: Array | None = None,
    ) -> None:
        """Two phases. `final` gives what is sampled from. A row with no `only_likely` gets all."""

        def is_short(row: Value) -> Value:
            return (frame.code.value(1) if only_likely is None else only_likely[row]) > 0

        code, tops, weights = frame.code, frame.scratch(self._tops), frame.scratch(self._weights)
        with (
            frame.each_piece(count, self._panels, 1) as (row, first, end),
            code.when(is_short(row)),
            code.loop(first, end) as panel,
        ):
            own = final(logits[row].vector(panel * PANEL, PANEL))
            if known := self._size % PANEL:
                last = own.shuffle([min(lane, known - 1) for lane in range(PANEL)])
                own = panel.equals(self._panels - 1).select(last, own)
            tops[row][panel] = top = own.reduce(Value.maximum)
            weights[row][panel] = weight_at(top - own, LOG2_E).sum()
        with frame.each_row(count) as row:
            with code.when(is_short(row)):
                self._mark(tops[row], weights[row])
            with code.when(is_short(row).equals(0)), code.loop(0, self._panels, code.lanes) as at:
                tops[row][at] = code.floats(1)

    @contextmanager
    def each_panel(self, frame: Frame) -> Iterator[Value]:
        """One phase."""
        with frame.phase(-(-self._panels // _PANELS_A_TASK)) as task:
            first = task * _PANELS_A_TASK
            with frame.code.loop(first, (first + _PANELS_A_TASK).minimum(self._panels)) as panel:
                yield panel

    def has(self, frame: Frame, first_row: Value, rows: Value | int, panel: Value) -> Value:
        """For any of those rows."""
        marks = Variable(frame.code.constant(0, F32))
        with frame.code.loop(first_row, first_row + rows) as row:
            marks.value += frame.scratch(self._tops)[row][panel]
        return marks.value > 0

    def _mark(self, tops: Array, weights: Array) -> None:
        """Each top becomes 1 or 0."""
        code, panels = tops.code, tops.code.value(self._panels)
        with code.loop(self._panels, self._tops.width) as at:
            tops[at], weights[at] = -math.inf, 0
        highest, total = Variable(code.floats(-LARGEST)), Variable(code.floats(0))
        with code.loop(0, panels, code.lanes) as at:
            highest.value = highest.value.maximum(tops.vector(at))
        best = highest.value.reduce(Value.maximum)
        with code.loop(0, panels, code.lanes) as at:
            tops[at] = distances = best - tops.vector(at)
            weights[at] = own = weights.vector(at) * weight_at(distances, LOG2_E)
            total.value += own

        def limit_for(goal: Value, of: Callable[[Value], Value]) -> Value:
            largest = code.constant(LARGEST, F32)
            return bisect(largest, lambda limit: sum_within(limit, panels, tops.vector, of), goal)

        limit = limit_for(code.constant(self._wanted.panels, F32), lambda _: code.floats(1))
        if share := self._wanted.share:
            limit = limit.maximum(limit_for(total.value.sum() * share, weights.vector))
        with code.loop(0, panels, code.lanes) as at:
            tops[at] = (tops.vector(at) <= limit).select(code.floats(1), 0)
