from collections.abc import Callable
from typing import Any, Protocol

from engines.models import description
from engines.native.compiler.values import F32, Value, Vectors
from engines.native.ops.attention import Attention
from engines.native.ops.convolution import ShortConvolution
from engines.native.ops.cross_attention import CrossAttention
from engines.native.ops.delta_net import GatedDeltaNet
from engines.native.ops.experts import Experts
from engines.native.ops.layer_inputs import LayerInput
from engines.native.ops.linear import Inputs, Output, write_unit
from engines.native.ops.mamba import Mamba2
from engines.native.ops.mlp import MLP, GatedMLP
from engines.native.ops.norms import Normalise, build_norm
from engines.native.ops.streams import StreamMix
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector


class Body(Protocol):
    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None: ...


class Residual:
    def __init__(self, residual: description.Residual, resources: Resources) -> None:
        self._mix = residual.streams and StreamMix(residual.streams, resources, has_branch=True)
        self._mixed_branch = self._mix and resources.scratch(resources.width)
        self._before = build_norm(residual.before, resources, resources.width)
        self._body = BODIES[type(residual.body)](residual.body, resources)
        self._after = build_norm(residual.after, resources, resources.width)
        self._scale, name = residual.scale, residual.sum_scale
        self._sum_scale = resources.tensor(Vector(name, (1,))) if isinstance(name, str) else name
        self._sum_norm = residual.sum_norm and Normalise(residual.sum_norm, resources)
        # A sum's later branches still read the residual stream, so its first must not add to that.
        is_sum = isinstance(self._body, Sum) and not self._mix
        is_apart = residual.after or residual.scale != 1 or name or is_sum
        self._branch = resources.scratch(resources.width) if is_apart else None

    def emit(self, frame: Frame, out: Output | None = None) -> None:
        """To the residual stream, unless `out` says otherwise."""
        if self._mix and self._mixed_branch:
            self._mix.emit(frame)
            self._add(frame, Output(branch := frame.scratch(self._mixed_branch)))
            self._mix.spread(frame, branch)
        else:
            self._add(frame, out or Output(frame.residual, adds=True))
        if self._sum_norm:
            self._sum_norm.emit(frame)

    def _add(self, frame: Frame, out: Output) -> None:
        code = frame.code

        def inputs(row: Value) -> Vectors:
            return self._before.of(frame, frame.residual[row])

        if not self._branch:
            self._body.emit(frame, inputs, out)
            return
        branch = frame.scratch(self._branch)
        self._body.emit(frame, inputs, Output(branch))
        with frame.each_piece(frame.tokens, branch.stride, write_unit(branch.stride)) as piece:
            row, start, end = piece
            update = self._after.of(frame, branch[row])
            with code.loop(start, end, code.lanes) as at:
                total = update(at) * self._scale
                if out.adds:
                    total += out.rows[row].vector(at)
                if own := self._sum_scale:
                    total *= frame.weights(own).of(F32)[0] if isinstance(own, Vector) else own
                out.rows[row][at] = total


class Unchanged:
    def __init__(self, _unchanged: description.Unchanged, _resources: Resources) -> None:
        pass

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        with frame.each_row(frame.tokens) as row:
            values, own = inputs(row), out.rows[row]
            with frame.code.loop(0, frame.residual.stride, frame.code.lanes) as at:
                own[at] = values(at) + own.vector(at) if out.adds else values(at)


class Sum:
    def __init__(self, sum_: description.Sum, resources: Resources) -> None:
        self._branches = [Residual(branch, resources) for branch in sum_.branches]

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        for index, branch in enumerate(self._branches):
            branch.emit(frame, Output(out.rows, out.adds or index > 0))


BODIES: dict[type, Callable[[Any, Resources], Body]] = {
    description.Attention: Attention,
    description.CrossAttention: CrossAttention,
    description.ShortConvolution: ShortConvolution,
    description.GatedDeltaNet: GatedDeltaNet,
    description.Mamba2: Mamba2,
    description.MLP: MLP,
    description.GatedMLP: GatedMLP,
    description.Experts: Experts,
    description.LayerInput: LayerInput,
    description.Unchanged: Unchanged,
    description.Sum: Sum,
}
