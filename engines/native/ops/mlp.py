from engines.models import description
from engines.native.compiler.math import ACTIVATIONS, dot, sigmoid
from engines.native.compiler.values import F32, Array, Value, Vectors
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector


class MLP:
    def __init__(self, mlp: description.MLP, resources: Resources) -> None:
        self._activation = ACTIVATIONS[mlp.activation]
        self._up = Linear(mlp.up, resources, resources.width, (mlp.size,))
        self._hidden = resources.scratch(self._up.outputs)
        self._down = Linear(mlp.down, resources, mlp.size, (resources.width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        hidden = frame.scratch(self._hidden)

        def activated(row: Value) -> Vectors:
            return lambda at: self._activation(hidden[row].vector(at))

        self._up.emit(frame, frame.tokens, inputs, Output(hidden))
        self._down.emit(frame, frame.tokens, activated, out)


def gated(mlp: description.GatedMLP, gates: Array, ups: Array) -> Vectors:
    activation = mlp.activation

    def at(offset: Value) -> Value:
        gate, up = gates.vector(offset), ups.vector(offset)
        if isinstance(activation, str):
            return ACTIVATIONS[activation](gate) * up
        gate, up = gate.minimum(activation.limit), up.minimum(activation.limit)
        return gate * sigmoid(gate * activation.slope) * (up.maximum(-activation.limit) + 1)

    return at


class GatedMLP:
    def __init__(self, mlp: description.GatedMLP, resources: Resources) -> None:
        self._mlp, self._width = mlp, resources.width
        self._gate_up = Linear(mlp.gate_up, resources, resources.width, (mlp.size, mlp.size))
        self._hidden = resources.scratch(self._gate_up.outputs)
        self._down = Linear(mlp.down, resources, mlp.size, (resources.width,))
        gate = Vector(f"{mlp.output_gate}.weight", (1, resources.width))
        self._output_gate = resources.tensor(gate) if mlp.output_gate else None

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        hidden = frame.scratch(self._hidden)

        def activated(row: Value) -> Vectors:
            values = gated(self._mlp, hidden[row], hidden[row] + hidden.stride // 2)
            if not self._output_gate:
                return values
            weights = frame.weights(self._output_gate).of(F32)
            share = sigmoid(dot(frame.code, inputs(row), weights.vector, self._width))
            return lambda at: values(at) * share

        self._gate_up.emit(frame, frame.tokens, inputs, Output(hidden))
        self._down.emit(frame, frame.tokens, activated, out)
