"""Cuts a matmul into tasks for any number of threads. No cut changes a result.

Rows go in bands and panels in groups, and a cell is one of each. The panels of all cells, in order,
are shared out evenly. So a task may have several cells, or a part of one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from engines.native.compiler.values import Operand, Value
from engines.native.formats.format import PANEL
from engines.native.resources import COUNTERS
from engines.native.stage import Frame

_GROUP_PANELS = 8


class Band(NamedTuple):
    first_row: Value
    rows: Value
    first_input: Value
    """Like `first_row`, at the start of a tile."""
    expert: Operand = 0


class Bands(Protocol):
    @property
    def most(self) -> Value:
        """Tasks are counted before the phases ahead of them have run."""

    @property
    def count(self) -> Value: ...

    def cell(self, index: Value, groups: Value) -> tuple[Band, Value]:
        """And its group. Neighbours read the same weights, or the next."""


class EvenBands:
    """Of all rows. They are shorter where a matrix has too few panels for the threads."""

    def __init__(self, frame: Frame, rows: Value, panels: int) -> None:
        target = frame.code.target
        wanted = (frame.threads * target.schedule.least_tasks_a_thread).ceil_div(panels)
        count = wanted.minimum(rows // target.schedule.least_band_rows).maximum(1)
        self._rows, tile = rows, target.row_alignment
        count = count.maximum(rows.ceil_div(target.schedule.band_rows))
        self._height = rows.ceil_div(count * tile).maximum(1) * tile
        self.most = self.count = rows.ceil_div(self._height)

    def cell(self, index: Value, groups: Value) -> tuple[Band, Value]:
        first = index % self.count * self._height
        return Band(first, (self._rows - first).minimum(self._height), first), index // self.count


class Epilogue(NamedTuple):
    """What follows for some columns of each part of the outputs, once all of those are there."""

    columns: int
    parts: int
    emit: Callable[[Band, Value], None]
    """With the first of the columns. The task that ends last does it, which spares a phase."""


def in_tasks(
    frame: Frame,
    bands: Bands,
    panels: int,
    multiply: Callable[[Band, Value, Value], None],
    epilogue: Epilogue | None,
) -> None:
    """One phase. `multiply` gets the first panel and the end."""
    code, parts = frame.code, epilogue.parts if epilogue else 1
    tasks = frame.threads * code.target.schedule.tasks_a_thread
    tasks = tasks.minimum(bands.most * panels).minimum(COUNTERS)
    if epilogue:
        size = code.value(epilogue.columns // PANEL)
    else:  # With few panels for each, a thread takes all bands of its own, and no other reads them.
        is_scarce = frame.threads * _GROUP_PANELS > panels
        size = is_scarce.select(code.value(1), math.gcd(panels, _GROUP_PANELS))
    in_cell, groups = size * parts, code.value(panels // parts) // size
    with frame.phase(tasks) as task:
        total = bands.count * panels
        start, stop = task * total // tasks, (task + 1) * total // tasks
        with code.when(start < stop), code.loop(start // in_cell, stop.ceil_div(in_cell)) as index:
            band, group = bands.cell(index, groups)
            own = [(bound - index * in_cell).maximum(0).minimum(in_cell) for bound in (start, stop)]
            with code.loop(own[0] // size, own[1].ceil_div(size)) as part:
                offset = part * (panels // parts) + group * size
                first, end = ((n - part * size).maximum(0).minimum(size) + offset for n in own)
                multiply(band, first, end)
            if epilogue:
                first_task = ((index * in_cell + 1) * tasks - 1) // total
                with frame.if_last(first_task, own[1] - own[0], in_cell):
                    epilogue.emit(band, group * epilogue.columns)
