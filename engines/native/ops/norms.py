from collections.abc import Callable
from typing import Any, Protocol

from engines.models import description
from engines.native.compiler.code import Code
from engines.native.compiler.math import dot, fma, reciprocal
from engines.native.compiler.values import F32, Array, Value, Variable, Vectors
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector


class Norm(Protocol):
    size: int

    def of(self, frame: Frame, row: Array) -> Vectors: ...


class RMSNorm:
    def __init__(self, norm: description.RMSNorm, resources: Resources, size: int) -> None:
        self.size, self._epsilon = size, norm.epsilon
        gain = Vector(f"{norm.name}.weight", (size,), norm.gain_offset)
        self._gain = resources.tensor(gain) if norm.name else None

    def of(self, frame: Frame, row: Array) -> Vectors:
        inverse = _inverse_rms(frame.code, row.vector, self.size, self._epsilon)
        if not self._gain:
            return lambda at: row.vector(at) * inverse
        gain = frame.weights(self._gain).of(F32)
        return lambda at: row.vector(at) * inverse * gain.vector(at)


class LayerNorm:
    def __init__(self, norm: description.LayerNorm, resources: Resources, size: int) -> None:
        self.size, self._epsilon = size, norm.epsilon
        self._gain = resources.tensor(Vector(f"{norm.name}.weight", (size,)))
        self._bias = resources.tensor(Vector(f"{norm.name}.bias", (size,)))

    def of(self, frame: Frame, row: Array) -> Vectors:
        code, total = frame.code, Variable(frame.code.floats(0))
        with code.loop(0, self.size, code.lanes) as at:
            total.value += row.vector(at)
        mean = total.value.sum() * (1 / self.size)
        inverse = _inverse_rms(code, lambda at: row.vector(at) - mean, self.size, self._epsilon)
        gain, bias = (frame.weights(tensor).of(F32) for tensor in (self._gain, self._bias))
        return lambda at: fma((row.vector(at) - mean) * inverse, gain.vector(at), bias.vector(at))


def _inverse_rms(code: Code, values: Vectors, size: int, epsilon: float) -> Value:
    return reciprocal((dot(code, values, values, size) * (1 / size) + epsilon).intrinsic("sqrt"))


class _NoNorm:
    def __init__(self, _norm: None, _resources: Resources, size: int) -> None:
        self.size = size

    def of(self, frame: Frame, row: Array) -> Vectors:
        return row.vector


_NORMS: dict[type, Callable[[Any, Resources, int], Norm]] = {
    description.RMSNorm: RMSNorm,
    description.LayerNorm: LayerNorm,
    type(None): _NoNorm,
}


def build_norm(norm: description.Norm | None, resources: Resources, size: int) -> Norm:
    return _NORMS[type(norm)](norm, resources, size)
