"""Writes an ONNX graph, streaming its weights to a file beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from engines.weights.conversion import SummingWriter

_ALIGNMENT = 64
_MICROSOFT_OPS = {
    "GroupQueryAttention",
    "MatMulNBits",
    "QuickGelu",
    "SkipSimplifiedLayerNormalization",
}

Shape = Sequence[int | str]


class GraphWriter:
    def __init__(self, weights: SummingWriter) -> None:
        self._weights = weights
        self._graph = onnx.GraphProto(name="decoder")

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(_value_info(name, dtype, shape))
        return name

    def output(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.output.append(_value_info(name, dtype, shape))
        return name

    def integers(self, *values: int) -> str:
        """A shape or a list of sizes. Shape inference reads these, so they stay in the graph."""
        name = f"integers{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def weight(self, array: NDArray[Any]) -> str:
        self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
        tensor = self._graph.initializer.add(
            name=f"weight{len(self._graph.initializer)}",
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=onnx.TensorProto.EXTERNAL,
        )
        tensor.external_data.add(key="location", value=self._weights.name)
        tensor.external_data.add(key="offset", value=str(self._weights.tell()))
        tensor.external_data.add(key="length", value=str(array.nbytes))
        self._weights.write(np.ascontiguousarray(array).view(np.uint8).data)
        return str(tensor.name)

    def node(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str | None], **attributes: Any
    ) -> list[str]:
        """Add a node. An output of None gets a new name; "" leaves an optional one out."""
        name = f"{op}{len(self._graph.node)}"
        named = [f"{name}.{i}" if output is None else output for i, output in enumerate(outputs)]
        domain = "com.microsoft" if op in _MICROSOFT_OPS else ""
        self._graph.node.append(
            helper.make_node(op, inputs, named, name, None, domain, **attributes)
        )
        return named

    def op(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node that has one output."""
        return self.node(op, inputs, [output], **attributes)[0]

    def serialized(self) -> bytes:
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())


def _value_info(name: str, dtype: DTypeLike, shape: Shape) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)
