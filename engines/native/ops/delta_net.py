"""Qwen's gated delta net: project, convolve, scan under the delta rule, normalise, gate."""

from engines.models import description
from engines.native.compiler.math import dot, reciprocal, sigmoid, silu
from engines.native.compiler.values import Array, Value
from engines.native.ops.convolution import Convolution
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.ops.scan import Decay, Scan, Token
from engines.native.resources import Resources
from engines.native.stage import Frame

_EPSILON = 1e-6


class GatedDeltaNet:
    def __init__(self, net: description.GatedDeltaNet, resources: Resources) -> None:
        self._heads = heads = net.heads
        self._scan = Scan(heads, resources, has_delta_rule=True)
        keys, values = heads.key_count * heads.key_dim, heads.count * heads.value_dim
        parts = (keys, keys, values, values, heads.count, heads.count)
        self._input = Linear(net.input, resources, resources.width, parts)
        self._projected = resources.scratch(self._input.outputs)
        self._convolution = Convolution(net.convolution, resources, 2 * keys + values)
        self._convolved, self._results = map(resources.scratch, (2 * keys + values, values))
        self._decay = Decay(net.log_decay, net.step_bias, resources, heads.count)
        self._norm = build_norm(net.norm, resources, heads.value_dim)
        self._output = Linear(
            net.output, resources, values, (resources.width,), written_in=heads.value_dim
        )

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        code, heads = frame.code, self._heads
        projected, convolved, results = map(
            frame.scratch, (self._projected, self._convolved, self._results)
        )
        _, keys, values, gates, rates, steps = self._input.starts

        def token_at(row: Value) -> Token:
            mixed = convolved[row]
            return Token(
                mixed, mixed + keys, mixed + values, projected[row] + steps, projected[row] + rates
            )

        self._input.emit(frame, frame.tokens, inputs, Output(projected))
        self._convolution.emit(frame, lambda row: projected[row].vector, convolved, silu)
        with frame.each_row(frame.tokens) as row:
            token = token_at(row)
            with code.loop(0, keys, heads.key_dim) as start:
                self._to_length(token.queries + start, heads.key_dim**-0.5)
                self._to_length(token.keys + start, 1)
            with code.loop(0, heads.count) as head:
                token.rates[head] = sigmoid(token.rates[head])
                token.decays[head], _ = self._decay.with_step(frame, token.decays[head], head)
        self._scan.emit(frame, token_at, results)
        with (
            frame.each_row(frame.tokens) as row,
            code.loop(0, results.stride, heads.value_dim) as start,
        ):
            normalised, gate = (
                self._norm.of(frame, results[row] + start),
                projected[row] + gates + start,
            )
            self._output.input_row(frame, row).write(
                start, heads.value_dim, lambda at: normalised(at) * silu(gate.vector(at))
            )
        self._output.multiply(frame, frame.tokens, out)

    def _to_length(self, head: Array, length: float) -> None:
        code, size = head.code, self._heads.key_dim
        squares = dot(code, head.vector, head.vector, size)
        factor = reciprocal((squares + _EPSILON).intrinsic("sqrt")) * length
        with code.loop(0, size, code.lanes) as at:
            head[at] = head.vector(at) * factor
