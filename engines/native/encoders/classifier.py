"""A cross-encoder's head. It sees one row for each text, so NumPy is quick enough."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from engines.embedding.dense import affine
from engines.models import encoder
from engines.weights.checkpoint import TensorNames
from engines.weights.conversion import Conversion

_FILE = "classifier"
_erf = np.vectorize(math.erf, otypes=[np.float32])
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + _erf(x * 0.5**0.5)) / 2,
}


def convert_classifier(
    head: encoder.Classifier, width: int, checkpoint: TensorNames, conversion: Conversion
) -> None:
    [dense] = head.dense.names
    shapes = {f"{dense}.weight": [width, width], f"{head.output}.weight": [1, width]}
    shapes[f"{head.output}.bias"] = [1]
    if head.dense.bias:
        shapes[f"{dense}.bias"] = [width]
    if norm := head.norm:
        shapes |= {f"{norm.name}.{kind}": [width] for kind in ("weight", "bias")[: 1 + norm.bias]}
    tensors = {name: checkpoint.read(name, *shapes[name]).astype(np.float32) for name in shapes}
    with conversion.create(_FILE) as file:
        file.write(save(tensors))


class Classifier:
    def __init__(self, head: encoder.Classifier, conversion: Conversion) -> None:
        self._head, self._tensors = head, load(conversion.open(_FILE).read().tobytes())

    def logits(self, texts: Sequence[NDArray[np.float32]]) -> list[NDArray[np.float32]]:
        """Each as [1, 1]."""
        head = self._head
        rows = np.stack([s[0] if head.pooling == "cls" else s.mean(axis=0) for s in texts])
        rows = _ACTIVATIONS[head.activation](self._linear(head.dense.names[0], rows))
        if norm := head.norm:
            rows -= rows.mean(axis=1, keepdims=True)
            rows /= np.sqrt(rows.var(axis=1, keepdims=True) + norm.epsilon)
            rows *= self._tensors[f"{norm.name}.weight"]
            rows += self._tensors.get(f"{norm.name}.bias", 0)
        return list(self._linear(head.output, rows)[:, None])

    def _linear(self, name: str, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return affine(rows, self._tensors[f"{name}.weight"], self._tensors.get(f"{name}.bias", 0))
