"""Mamba-2: project, convolve, scan, add a share of the input, gate, normalise."""

from engines.models import description
from engines.native.compiler.math import fma, silu
from engines.native.compiler.values import F32, Value, Vectors
from engines.native.ops.convolution import Convolution
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.ops.scan import Decay, Scan, Token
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
        self._convolution = Convolution(mamba.convolution, resources, values + 2 * keys)
        self._convolved, self._results = map(resources.scratch, (values + 2 * keys, values))
        self._decay = Decay(mamba.log_decay, mamba.step_bias, resources, heads.count)
        self._decays = resources.scratch(heads.count)
        self._skip = resources.tensor(Vector(mamba.skip, (heads.count,)))
        self._norm = build_norm(mamba.norm, resources, values)
        self._output = Linear(mamba.output, resources, values, (resources.width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        code, heads = frame.code, self._heads
        projected, convolved, results = map(
            frame.scratch, (self._projected, self._convolved, self._results)
        )
        _, values, keys, queries, steps = self._input.starts

        def token_at(row: Value) -> Token:
            mixed, decays = convolved[row] + -values, frame.scratch(self._decays)[row]
            return Token(
                mixed + queries, mixed + keys, convolved[row], decays, projected[row] + steps
            )

        def gated(row: Value) -> Vectors:
            with code.loop(0, results.stride, code.lanes) as at:
                skip = frame.weights(self._skip).of(F32)[at // heads.value_dim]
                result = fma(convolved[row].vector(at), skip, results[row].vector(at))
                results[row][at] = result * silu(projected[row].vector(at))
            return self._norm.of(frame, results[row])

        self._input.emit(frame, frame.tokens, inputs, Output(projected))
        self._convolution.emit(frame, lambda row: (projected[row] + values).vector, convolved, silu)
        with frame.each_row(frame.tokens) as row, code.loop(0, heads.count) as head:
            token = token_at(row)
            token.decays[head], token.rates[head] = self._decay.with_step(
                frame, token.rates[head], head
            )
        self._scan.emit(frame, token_at, results)
        with frame.each_row(frame.tokens) as row:
            self._output.input_row(frame, row).write(0, results.stride, gated(row))
        self._output.multiply(frame, frame.tokens, out)
