"""A mixture of experts: route, sort the tokens by expert, run each on its own, and add up.

A token has a row with each of its experts. An expert's rows are together, from the start of a tile.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.compiler.math import exp, fma, sigmoid
from engines.native.compiler.values import F16, F32, I32, Array, Rows, Value, Variable
from engines.native.formats.format import PANEL, padded
from engines.native.kernels.half_matmul import HalfMatmul
from engines.native.ops.linear import TASKS_A_THREAD, Inputs, Linear, Output
from engines.native.ops.mlp import gated
from engines.native.ops.norms import build_norm
from engines.native.resources import Extent, Resources
from engines.native.stage import Frame
from engines.native.targets.target import MOST_TILE_ROWS
from engines.native.tensors import HalfMatrix, Vector

_NEVER = -1e30
_PREFETCHED_INPUTS = 64


class Router:
    """Picks each token's experts, and weighs them. Its product is not rounded: ties are close."""

    def __init__(self, router: description.Router, resources: Resources) -> None:
        if not 0 < router.chosen <= router.experts:
            raise UnsupportedModelError.feature(f"{router.chosen} of {router.experts} experts")
        self._router, self._width = router, resources.width
        self._norm = router.own_norm and build_norm(router.own_norm, resources, resources.width)
        self._matrix = resources.tensor(HalfMatrix(router.name, router.experts, resources.width))
        names = (f"{router.name}.bias" * router.bias, router.choice_bias, router.expert_scales)
        self._bias, self._choice_bias, self._expert_scales = (
            resources.tensor(Vector(name, (router.experts,))) if name else None for name in names
        )
        self._inputs = resources.scratch(resources.width)
        self._logits = resources.scratch(padded(router.experts, PANEL))
        product = HalfMatmul(PANEL, self._inputs.width, self._logits.width, adds=False)
        self._product = resources.kernel(product)
        self._chosen, self._weights = (resources.scratch(router.chosen) for _ in range(2))

    def chosen(self, frame: Frame, row: Value) -> Array:
        return frame.scratch(self._chosen)[row].of(I32)

    def weights(self, frame: Frame, row: Value) -> Array:
        return frame.scratch(self._weights)[row]

    def emit(self, frame: Frame, inputs: Inputs) -> None:
        code, rows, logits = frame.code, frame.scratch(self._inputs), frame.scratch(self._logits)
        with frame.each_row(frame.tokens) as row:
            values = self._norm.of(frame, frame.residual[row]) if self._norm else inputs(row)
            with code.loop(0, self._width, code.lanes) as at:
                rows[row][at] = values(at) * self._router.logit_scale
        tile, panels = code.target.tile_rows, logits.stride // PANEL
        tiles = frame.tokens.ceil_div(tile)
        with frame.phase(tiles * panels) as task:
            first, outputs = task % tiles * tile, task // tiles * PANEL
            panel = frame.weights(self._matrix).of(F16) + outputs * self._width
            code.call(
                self._product,
                rows=(frame.tokens - first).minimum(tile), depth=self._width,
                out=logits[first] + outputs, left=rows[first], right=panel,
                upcoming=panel + _PREFETCHED_INPUTS * PANEL,
            )  # fmt: skip
        with frame.each_row(frame.tokens) as row:
            self._score(frame, logits[row])
            self._choose(frame, logits[row], self.chosen(frame, row), self.weights(frame, row))

    def _score(self, frame: Frame, scores: Array) -> None:
        """In place of the logits. A softmax is left unnormalised."""
        code, count = frame.code, self._router.experts
        top = Variable(code.constant(_NEVER, F32))
        with code.loop(0, count) as expert:
            if self._bias:
                scores[expert] += frame.weights(self._bias).of(F32)[expert]
            top.value = top.value.maximum(scores[expert])
        with code.loop(0, count, code.lanes) as at:
            is_softmax, logits = self._router.scores == "softmax", scores.vector(at)
            scores[at] = exp(logits - top.value) if is_softmax else sigmoid(logits)

    def _choose(self, frame: Frame, scores: Array, chosen: Array, weights: Array) -> None:
        code, router = frame.code, self._router
        keys = code.stack(F32, router.experts)
        everything, total = (Variable(code.constant(0, F32)) for _ in range(2))
        with code.loop(0, router.experts) as expert:
            bias = frame.weights(self._choice_bias).of(F32)[expert] if self._choice_bias else 0
            # A NaN ranks last, but above those that are chosen, so that none is chosen twice.
            keys[expert] = code.constant(_NEVER / 2, F32).maximum(scores[expert] + bias)
            everything.value += scores[expert]
        with code.loop(0, router.chosen) as rank:
            best, top = Variable(rank), Variable(code.constant(_NEVER, F32))
            with code.loop(0, router.experts) as expert:
                best.value = (keys[expert] > top.value).select(expert, best.value)
                top.value = top.value.maximum(keys[expert])
            keys[best.value], chosen[rank] = _NEVER, best.value.cast("trunc", I32)
            total.value += scores[best.value]
        divisor = everything.value if router.scores == "softmax" else code.constant(1, F32)
        if router.normalises:
            divisor = total.value + 1e-6 * (router.scores == "sigmoid")
        with code.loop(0, router.chosen) as rank:
            expert = chosen[rank].index()
            scale = frame.weights(self._expert_scales).of(F32)[expert] if self._expert_scales else 1
            weights[rank] = scores[expert] / divisor * router.scale * scale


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
        code, tile = frame.code, frame.code.target.input_rows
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
