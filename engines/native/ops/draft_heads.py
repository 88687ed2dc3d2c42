"""Heads that read little, for a drafter. Its stream comes to them normalised."""

import math
from dataclasses import dataclass

from engines.models import description, drafter
from engines.native.compiler.values import F32, I32, Rows, Value, Variable
from engines.native.formats.format import PANEL, padded
from engines.native.ops.head import Head
from engines.native.ops.linear import Output
from engines.native.resources import Resources
from engines.native.sampling.selection import bisect, sum_within
from engines.native.stage import Frame
from engines.native.tensors import TokenIds

# So many hold over 99% of the probability under SmolLM2's sketch, whose logits are off by about 1.
_RESCORED_PANELS = 256
_NEVER = -1e9
_TASKS_A_THREAD = 8


@dataclass(frozen=True)
class Rescoring:
    head: description.Head


class RescoringHead(Head):
    """The model's own matrix, for only those panels in which a sketch found the best logits."""

    def __init__(self, rescoring: Rescoring, resources: Resources) -> None:
        super().__init__(rescoring.head, resources)
        self._panels = self._linear.outputs // PANEL
        self._tops = resources.scratch(padded(self._panels + 1))

    def emit(self, frame: Frame) -> None:
        code, (count, logits) = frame.code, self._logits(frame)
        tops = frame.scratch(self._tops)
        with (
            frame.each_piece(count, self._panels, 1) as (row, first, end),
            code.loop(first, end) as panel,
        ):
            tops[row][panel] = logits[row].vector(panel * PANEL, PANEL).reduce(Value.maximum)
        with frame.each_row(count) as row:
            self._mark_best(tops, row)
        self._linear.quantize(frame, count, lambda row: self._stream(frame, row).vector)
        tasks = frame.threads * _TASKS_A_THREAD
        # Common tokens are neighbours, so the tasks take panels in turn.
        with frame.phase(tasks) as task, code.loop(task, self._panels, tasks) as panel:
            is_wanted = Variable(code.constant(0, F32))
            with code.loop(0, count) as row:
                is_wanted.value += tops[row][panel]
            with code.when(is_wanted.value > 0):
                self._linear.multiply_panel(frame, count, Output(logits), panel)
        self._finish(frame, count, logits)

    def _mark_best(self, tops: Rows, row: Value) -> None:
        """With 1, and the others with 0."""
        code, own, panels = row.code, tops[row], row.code.value(self._panels)
        with code.loop(self._panels, tops.stride) as at:
            own[at] = -math.inf
        highest = Variable(code.floats(_NEVER))
        with code.loop(0, panels, code.lanes) as at:
            highest.value = highest.value.maximum(own.vector(at))
        best = highest.value.reduce(Value.maximum)

        def distances(at: Value) -> Value:
            return best - own.vector(at)

        def count_within(limit: Value) -> Value:
            return sum_within(limit, panels, distances, lambda _: code.floats(1))

        wanted = code.constant(_RESCORED_PANELS, F32)
        limit = bisect(code.constant(-_NEVER, F32), count_within, wanted)
        with code.loop(0, panels, code.lanes) as at:
            own[at] = (distances(at) <= limit).select(code.floats(1), 0)


@dataclass(frozen=True)
class ReducedVocabulary:
    head: description.Head
    tokens: drafter.TokenMap
    vocab_size: int
    """The model's."""


class ReducedHead(Head):
    """For some of the tokens. Their logits go to their places among the model's."""

    def __init__(self, reduced: ReducedVocabulary, resources: Resources) -> None:
        super().__init__(reduced.head, resources)
        self._ids = resources.tensor(TokenIds(reduced.tokens, reduced.vocab_size))
        self._own, self._width = resources.scratch(self._linear.outputs), padded(reduced.vocab_size)

    def emit(self, frame: Frame) -> None:
        code, (count, logits), own = frame.code, self._logits(frame), frame.scratch(self._own)
        logits, ids = Rows(logits.first, self._width), frame.weights(self._ids).of(I32)
        self._linear.emit(frame, count, lambda row: self._stream(frame, row).vector, Output(own))
        with (
            frame.each_piece(count, self._width, PANEL) as (row, start, end),
            code.loop(start, end, code.lanes) as at,
        ):
            logits[row][at] = code.floats(_NEVER)
        with (
            frame.each_piece(count, self._ids.tokens.size, 1) as (row, start, end),
            code.loop(start, end) as at,
        ):
            logits[row][ids[at].index()] = own[row][at]
