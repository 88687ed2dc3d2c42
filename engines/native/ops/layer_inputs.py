"""Gemma 4's embeddings for each layer: one stage makes them all, and each layer takes its own."""

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.compiler.math import ACTIVATIONS
from engines.native.compiler.values import Value, Vectors
from engines.native.formats.format import BLOCK
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import build_norm
from engines.native.resources import Given, Resources
from engines.native.stage import Frame

LAYER_EMBEDDINGS = Given("layer embeddings")


class LayerEmbeddings:
    """Adds the projection to the rows that were looked up."""

    def __init__(self, embeddings: description.LayerEmbeddings, resources: Resources) -> None:
        if embeddings.size % BLOCK:
            raise UnsupportedModelError.feature(f"embeddings of {embeddings.size} for each layer")
        self._size, self._width = embeddings.size, resources.width
        outputs = embeddings.size * embeddings.layers
        self._projection = Linear(embeddings.projection, resources, resources.width, (outputs,))
        self._projected = resources.scratch(outputs)
        self._norm = build_norm(embeddings.norm, resources, embeddings.size)
        resources.table(LAYER_EMBEDDINGS)

    def emit(self, frame: Frame) -> None:
        code, projected = frame.code, frame.scratch(self._projected)

        def scaled(row: Value) -> Vectors:
            return lambda at: frame.residual[row].vector(at) * self._width**-0.5

        self._projection.emit(frame, frame.tokens, scaled, Output(projected))
        with (
            frame.each_row(frame.tokens) as row,
            code.loop(0, projected.stride, self._size) as start,
        ):
            normalised = self._norm.of(frame, projected[row] + start)
            own = frame.given(LAYER_EMBEDDINGS, row) + start
            with code.loop(0, self._size, code.lanes) as at:
                own[at] = (normalised(at) + own.vector(at) * self._size**0.5) * 2**-0.5


class LayerInput:
    def __init__(self, layer_input: description.LayerInput, resources: Resources) -> None:
        self._activation, size = ACTIVATIONS[layer_input.activation], layer_input.size
        self._gate = Linear(layer_input.gate, resources, resources.width, (size,))
        self._gates = resources.scratch(size)
        self._output = Linear(layer_input.output, resources, size, (resources.width,))
        resources.table(LAYER_EMBEDDINGS)

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        gates = frame.scratch(self._gates)

        def gated(row: Value) -> Vectors:
            own = frame.given(LAYER_EMBEDDINGS, row) + frame.layer * gates.stride
            return lambda at: self._activation(gates[row].vector(at)) * own.vector(at)

        epilogue = self._output.as_epilogue(frame, gated)
        self._gate.emit(frame, frame.tokens, inputs, Output(gates, epilogue=epilogue))
        self._output.multiply(frame, frame.tokens, out)
