"""A causal convolution of each channel, whose state is its last inputs; and LFM2's mixer."""

import math
from collections.abc import Callable

from engines.models import description
from engines.native.compiler.math import copy, fma
from engines.native.compiler.values import F32, Array, Rows, Value, Vectors
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.recurrence import Recurrence
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector

_MOST_CHANNELS_A_PART = 512


class Convolution:
    def __init__(
        self, source: description.Convolution, resources: Resources, channels: int
    ) -> None:
        self._size, self._channels = source.size, channels
        self._part = part = math.gcd(channels, _MOST_CHANNELS_A_PART)
        self._taps = resources.tensor(Vector(f"{source.name}.weight", (channels, 1, source.size)))
        bias = Vector(f"{source.name}.bias", (channels,))
        self._bias = resources.tensor(bias) if source.bias else None
        self._recurrence = Recurrence(resources, channels // part, source.size * part, part)

    def emit(
        self, frame: Frame, inputs: Inputs, out: Rows, activation: Callable[[Value], Value]
    ) -> None:
        code, size = frame.code, self._part
        newest, results = code.stack(F32, size), code.stack(F32, size)
        taps = Rows(frame.weights(self._taps).of(F32), self._channels)

        def gather(part: Value, row: Value) -> None:
            values = inputs(row)
            with code.loop(0, size, code.lanes) as at:
                newest[at] = values(part * size + at)

        def advance(part: Value, state: Array) -> None:
            with code.loop(0, size, code.lanes) as at:
                channel = part * size + at
                window = [state.vector(at + tap * size) for tap in range(1, self._size)]
                total = (
                    frame.weights(self._bias).of(F32).vector(channel)
                    if self._bias
                    else code.floats(0)
                )
                for tap, value in enumerate([*window, newest.vector(at)]):
                    total = fma(value, taps[tap].vector(channel), total)
                    state[at + tap * size] = value
                results[at] = activation(total)

        def scatter(part: Value, row: Value) -> None:
            copy(out[row] + part * size, results, size)

        self._recurrence.emit(frame, newest, gather, advance, scatter)


class ShortConvolution:
    def __init__(self, mixer: description.ShortConvolution, resources: Resources) -> None:
        self._width = width = resources.width
        self._input = Linear(mixer.input, resources, width, (width,) * 3)
        self._projected, self._mixed = resources.scratch(3 * width), resources.scratch(width)
        self._convolution = Convolution(mixer.convolution, resources, width)
        self._output = Linear(mixer.output, resources, width, (width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        projected, mixed = frame.scratch(self._projected), frame.scratch(self._mixed)

        def gated_input(row: Value) -> Vectors:
            gate, values = projected[row], projected[row] + 2 * self._width
            return lambda at: gate.vector(at) * values.vector(at)

        def gated_output(row: Value) -> Vectors:
            return lambda at: (projected[row] + self._width).vector(at) * mixed[row].vector(at)

        self._input.emit(frame, frame.tokens, inputs, Output(projected))
        self._convolution.emit(frame, gated_input, mixed, lambda value: value)
        self._output.emit(frame, frame.tokens, gated_output, out)
