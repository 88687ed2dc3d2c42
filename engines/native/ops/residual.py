from collections.abc import Callable
from typing import Any, Protocol

from engines.models import description
from engines.native.compiler.values import Value, Vectors
from engines.native.ops.attention import Attention
from engines.native.ops.linear import Inputs, Output
from engines.native.ops.mlp import MLP, GatedMLP
from engines.native.ops.norms import build_norm
from engines.native.resources import Resources
from engines.native.stage import Frame


class Body(Protocol):
    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None: ...


BODIES: dict[type, Callable[[Any, Resources], Body]] = {
    description.Attention: Attention,
    description.MLP: MLP,
    description.GatedMLP: GatedMLP,
}


class Residual:
    def __init__(self, residual: description.Residual, resources: Resources) -> None:
        self._before = build_norm(residual.before, resources, resources.width)
        self._body = BODIES[type(residual.body)](residual.body, resources)
        self._after = build_norm(residual.after, resources, resources.width)
        self._scale = residual.scale
        is_plain_sum = not residual.after and residual.scale == 1
        self._branch = None if is_plain_sum else resources.scratch(resources.width)

    def emit(self, frame: Frame) -> None:
        code, residual = frame.code, frame.residual

        def inputs(row: Value) -> Vectors:
            return self._before.of(frame, residual[row])

        if not self._branch:
            self._body.emit(frame, inputs, Output(residual, adds=True))
            return
        branch = frame.scratch(self._branch)
        self._body.emit(frame, inputs, Output(branch))
        with frame.each_row(frame.tokens) as row:
            update = self._after.of(frame, branch[row])
            with code.loop(0, residual.stride, code.lanes) as at:
                residual[row][at] = residual[row].vector(at) + update(at) * self._scale
