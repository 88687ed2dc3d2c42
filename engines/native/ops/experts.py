"""A mixture of experts: route, sort the tokens by expert, run each on its own, and add up.

A token has a row with each of its experts. An expert's rows are together, from the start of a tile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from engines.models import description
from engines.native.compiler.math import fma
from engines.native.compiler.values import I32, Array, Rows, Value, Variable
from engines.native.ops.linear import TASKS_A_THREAD, Inputs, Linear, Output
from engines.native.ops.mlp import gated
from engines.native.ops.router import Router
from engines.native.resources import Extent, Resources
from engines.native.stage import Frame
from engines.native.targets.target import MOST_TILE_ROWS


class _Share(NamedTuple):
    expert: Value
    first_row: Value
    rows: Value


class Experts:
    def __init__(self, experts: description.Experts, resources: Resources) -> None:
        self._mlp, mlp, width = experts.expert, experts.expert, resources.width
        self._count, self._chosen = count, chosen = experts.router.experts, experts.router.chosen
        self._router = Router(experts.router, resources)
        rows = Extent(chosen, count * MOST_TILE_ROWS)
        self._gate_up = Linear(
            mlp.gate_up, resources, width, (mlp.size,) * 2, experts=count, rows=rows
        )
        self._down = Linear(
            mlp.down, resources, mlp.size, (width,), experts=count, rows=rows, factor_rows=count
        )
        self._hidden = resources.scratch(self._gate_up.outputs, rows)
        self._results = resources.scratch(width, rows)
        self._places = resources.scratch(chosen)
        self._shares = resources.scratch(len(_Share._fields), Extent(fixed=count))
        resources.shares = self._shares
        resources.read_sparsely(self._gate_up.size + self._down.size, chosen, count)

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        code, hidden, results = (
            frame.code,
            frame.scratch(self._hidden),
            frame.scratch(self._results),
        )
        self._router.emit(frame, inputs)
        with frame.phase(1):
            self._sort(frame)
        with frame.each_row(frame.tokens) as row:
            first = self._gate_up.quantized_row(frame, self._place(frame, row, 0))
            first.write(0, results.stride, inputs(row))
            with code.loop(1, self._chosen) as rank:
                first.copy_to(self._gate_up.quantized_row(frame, self._place(frame, row, rank)))
        self._multiply(frame, self._gate_up, hidden)
        with (
            self._each_share(frame, code.value(1)) as (share, _),
            code.loop(0, share.rows) as index,
        ):
            gates = hidden[share.first_row + index]
            values = gated(self._mlp, gates, gates + hidden.stride // 2)
            self._down.quantized_row(frame, share.first_row + index, share.expert).write(
                0, hidden.stride // 2, values
            )
        self._multiply(frame, self._down, results)
        with frame.each_row(frame.tokens) as row, code.loop(0, results.stride, code.lanes) as at:
            total = out.rows[row].vector(at) if out.adds else code.floats(0)
            for own in range(self._chosen):
                result = results[self._place(frame, row, own)].vector(at)
                total = fma(result, self._router.weights(frame, row)[own], total)
            out.rows[row][at] = total

    def _place(self, frame: Frame, row: Value, rank: Value | int) -> Value:
        return frame.scratch(self._places)[row].of(I32)[rank].index()

    def _share(self, frame: Frame, index: Value) -> Array:
        return frame.scratch(self._shares)[index].of(I32)

    def _sort(self, frame: Frame) -> None:
        """The shares of the experts that have any rows come first."""
        code, tile = frame.code, frame.code.target.tile_rows
        counts, ends = (code.stack(I32, self._count) for _ in range(2))
        with code.loop(0, self._count) as expert:
            counts[expert] = 0
            self._share(frame, expert)[_Share._fields.index("rows")] = 0
        with code.loop(0, frame.tokens) as row, code.loop(0, self._chosen) as rank:
            counts[self._router.chosen(frame, row)[rank].index()] += 1
        shares, first_row = Variable(code.value(0)), Variable(code.constant(0, I32))
        with code.loop(0, self._count) as expert, code.when(counts[expert] > 0):
            share = _Share(expert.cast("trunc", I32), first_row.value, counts[expert])
            for field, value in enumerate(share):
                self._share(frame, shares.value)[field] = value
            ends[expert] = first_row.value
            shares.value += 1
            first_row.value += counts[expert].ceil_div(tile) * tile
        with code.loop(0, frame.tokens) as row, code.loop(0, self._chosen) as rank:
            expert = self._router.chosen(frame, row)[rank].index()
            frame.scratch(self._places)[row].of(I32)[rank] = ends[expert]
            ends[expert] += 1

    def _most_shares(self, frame: Frame) -> Value:
        """A phase's tasks are counted before the phases ahead of it have run."""
        return (frame.tokens * self._chosen).minimum(self._count)

    @contextmanager
    def _each_share(self, frame: Frame, pieces: Value) -> Iterator[tuple[_Share, Value]]:
        with frame.phase(self._most_shares(frame) * pieces) as task:
            stored = self._share(frame, task // pieces)
            share = _Share(*(stored[field].index() for field in range(len(_Share._fields))))
            with frame.code.when(share.rows > 0):
                yield share, task % pieces

    def _multiply(self, frame: Frame, linear: Linear, out: Rows) -> None:
        pieces = (frame.threads * TASKS_A_THREAD).ceil_div(self._most_shares(frame))
        with self._each_share(frame, pieces) as (share, piece):
            linear.multiply_piece(
                frame, share.rows, Output(out), piece, pieces, share.first_row, share.expert
            )
