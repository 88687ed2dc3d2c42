"""Heads that read little, for a drafter. Its stream comes to them normalised."""

from dataclasses import dataclass

from engines.models import description, drafter
from engines.native.compiler.values import I32, Rows
from engines.native.formats.format import PANEL, padded
from engines.native.ops.bands import Band
from engines.native.ops.head import Head
from engines.native.ops.linear import Output
from engines.native.ops.shortlist import Shortlist, Wanted
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import TokenIds

# So many hold over 99% of the probability under SmolLM2's sketch, whose logits are off by about 1.
_RESCORED = Wanted(256)
_NEVER = -1e9


@dataclass(frozen=True)
class Rescoring:
    head: description.Head


class RescoringHead(Head):
    """The model's own matrix, for only those panels in which a sketch found the best logits."""

    def __init__(self, rescoring: Rescoring, resources: Resources) -> None:
        super().__init__(rescoring.head, resources)
        self._best = Shortlist(resources, rescoring.head.vocab_size, _RESCORED)

    def emit(self, frame: Frame) -> None:
        code, (count, logits), first = frame.code, self._logits(frame), frame.code.value(0)
        self._best.emit(frame, count, logits, self._final)
        self._linear.quantize(frame, count, lambda row: self._stream(frame, row).vector)
        with (
            self._best.each_panel(frame) as panel,
            code.when(self._best.has(frame, first, count, panel)),
        ):
            self._linear.multiply_panel(frame, Band(first, count, first), Output(logits), panel)
        self._finish(frame, count, logits)


@dataclass(frozen=True)
class Mapped:
    head: description.Head
    tokens: drafter.TokenMap
    vocab_size: int
    """The model's."""


class MappedHead(Head):
    """For some of the tokens. Their logits go to their places among the model's."""

    def __init__(self, mapped: Mapped, resources: Resources) -> None:
        super().__init__(mapped.head, resources, may_halve=False)
        self._ids = resources.tensor(TokenIds(mapped.tokens, mapped.vocab_size))
        self._own, self._width = resources.scratch(self._linear.outputs), padded(mapped.vocab_size)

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
