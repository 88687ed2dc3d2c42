from engines.models import description
from engines.native.compiler.math import gelu_tanh, silu
from engines.native.compiler.values import Value, Vectors
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.resources import Resources
from engines.native.stage import Frame

_ACTIVATIONS = {"silu": silu, "gelu_tanh": gelu_tanh}


class MLP:
    def __init__(self, mlp: description.MLP, resources: Resources) -> None:
        self._activation = _ACTIVATIONS[mlp.activation]
        self._up = Linear(mlp.up, resources, resources.width, (mlp.size,))
        self._hidden = resources.scratch(self._up.outputs)
        self._down = Linear(mlp.down, resources, mlp.size, (resources.width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        hidden = frame.scratch(self._hidden)

        def activated(row: Value) -> Vectors:
            return lambda at: self._activation(hidden[row].vector(at))

        self._up.emit(frame, frame.tokens, inputs, Output(hidden))
        self._down.emit(frame, frame.tokens, activated, out)


class GatedMLP:
    def __init__(self, mlp: description.GatedMLP, resources: Resources) -> None:
        self._activation = _ACTIVATIONS[mlp.activation]
        self._gate_up = Linear(mlp.gate_up, resources, resources.width, (mlp.size, mlp.size))
        self._hidden = resources.scratch(self._gate_up.outputs)
        self._down = Linear(mlp.down, resources, mlp.size, (resources.width,))

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        hidden = frame.scratch(self._hidden)

        def gated(row: Value) -> Vectors:
            gate, up = hidden[row], hidden[row] + hidden.stride // 2
            return lambda at: self._activation(gate.vector(at)) * up.vector(at)

        self._gate_up.emit(frame, frame.tokens, inputs, Output(hidden))
        self._down.emit(frame, frame.tokens, gated, out)
