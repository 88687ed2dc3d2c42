"""Mamba-2: project, convolve, scan, add a share of the input, gate, normalise."""

from engines.models import description
from engines.native.compiler.math import fma, silu
from engines.native.compiler.values import F32, Value, Vectors
from engines.native.ops.convolution import Convolution
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.ops.recurrence import columns_from
from engines.native.ops.scan import Decay, Scan, Starts
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector


class Mamba2:
    def __init__(self, mamba: description.Mamba2, resources: Resources) -> None:
        self._heads = heads = mamba.heads
        self._scan = Scan(heads, resources, has_delta_rule=False)
        keys, values = heads.key_count * heads.key_dim, heads.count * heads.value_dim
        parts = (values, values, keys, keys, heads.count)
        self._input = Linear(mamba.input, resources, resources.width, parts)
        self._projected = resources.scratch(self._input.outputs)
        self._convolution = Convolution(
            mamba.convolution, resources, values + 2 * keys, part=heads.key_dim
        )
        self._decay = Decay(mamba.log_decay, mamba.step_bias, resources, heads.count)
        self._gated = resources.scratch(values)
        self._skip = resources.tensor(Vector(mamba.skip, (heads.count,)))
        self._norm = build_norm(mamba.norm, resources, values)
        self._output = Linear(mamba.output, resources, values, (resources.width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        code, heads = frame.code, self._heads
        projected, gated = map(frame.scratch, (self._projected, self._gated))
        _, values, keys, queries, steps = self._input.starts

        def decay(row: Value) -> None:
            with code.loop(0, heads.count, code.lanes) as head:
                factors = self._decay.with_step(frame, projected[row].vector(head + steps), head)
                self._scan.set_factors(frame, row, head, *factors)

        def normalised(row: Value) -> Vectors:
            with code.loop(0, gated.stride, code.lanes) as at:
                skip = frame.weights(self._skip).of(F32)[at // heads.value_dim]
                value, result = (
                    own.rows(frame, at)[row].vector()
                    for own in (self._convolution.results, self._scan.results)
                )
                gated[row][at] = fma(value, skip, result) * silu(projected[row].vector(at))
            return self._norm.of(frame, gated[row])

        self._input.emit(frame, frame.tokens, inputs, Output(projected))
        self._convolution.emit(frame, [columns_from(projected, values)], silu, for_row=decay)
        starts = Starts(queries - values, keys - values, 0)
        self._scan.emit(frame, self._convolution.results, starts)
        with frame.each_row(frame.tokens) as row:
            self._output.input_row(frame, row).write(0, gated.stride, normalised(row))
        self._output.multiply(frame, frame.tokens, out)
