"""An audio encoder's convolutions, as matmuls whose rows of inputs overlap."""

from engines.models import description, encoder
from engines.native.arrangement import Arrangement
from engines.native.compiler.math import gelu
from engines.native.compiler.values import F32, I32, Rows, Value, Vectors
from engines.native.ops.linear import Linear, Output
from engines.native.resources import Extent, Given, Resources
from engines.native.stage import Frame
from engines.native.targets.schedule import MOST_TILE_ROWS
from engines.native.tensors import Vector

FRAMES = Given("frames")
"""Two for each token, with no gaps. One of zeros comes before them, and a few after them."""
_TAPS = 3


class Subsampling:
    def __init__(self, own: encoder.Subsampling, resources: Resources) -> None:
        self._mels, width, table = own.mels, resources.width, own.positions
        frames = Extent(fixed=2 * table.rows + 1 + MOST_TILE_ROWS)
        first, second = (description.linear(name, bias=True) for name in own.names)
        order = Arrangement(interleaved=_TAPS, is_convolution=True)
        self._first = Linear(
            first, resources, _TAPS * own.mels, (width,), rows=frames, arrangement=order
        )
        self._hidden = resources.scratch(width, frames)
        self._second = Linear(second, resources, _TAPS * width, (width,), arrangement=order)
        positions = Vector(f"{table.name}.weight", (table.rows, width), is_transposed=False)
        self._positions = resources.tensor(positions)
        resources.table(FRAMES)

    def emit(self, frame: Frame) -> None:
        code, hidden, width = frame.code, frame.scratch(self._hidden), frame.residual.stride

        def frames(row: Value) -> Vectors:
            def own(at: Value) -> Value:
                is_within = code.lane_numbers() + at.cast("trunc", I32) < _TAPS * self._mels
                return is_within.select(frame.given(FRAMES, row).vector(at), 0)

            return own

        def activated(row: Value) -> Vectors:
            """The row before the first counts as zeros."""
            own = hidden[2 * row]
            return lambda at: ((row > 0) | (at >= width)).select(gelu(own.vector(at)), 0)

        self._first.emit(frame, 2 * frame.tokens, frames, Output(Rows(hidden[1], width)))
        self._second.emit(frame, frame.tokens, activated, Output(frame.residual))
        positions = Rows(frame.weights(self._positions).of(F32), width)
        with frame.each_row(frame.tokens) as row, code.loop(0, width, code.lanes) as at:
            stream = frame.residual[row]
            stream[at] = gelu(stream.vector(at)) + positions[row].vector(at)
