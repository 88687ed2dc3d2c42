"""Picks each token's experts, and weighs them. Its product is not rounded: ties are close."""

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.compiler.math import exp, sigmoid
from engines.native.compiler.values import F16, F32, I32, Array, Value, Variable
from engines.native.formats.format import PANEL, padded
from engines.native.kernels.half_matmul import HalfMatmul
from engines.native.ops.linear import Inputs
from engines.native.ops.norms import build_norm
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import HalfMatrix, Vector

_NEVER = -1e30
_PREFETCHED_INPUTS = 64


class Router:
    def __init__(self, router: description.Router, resources: Resources) -> None:
        if not 0 < router.chosen <= router.experts:
            raise UnsupportedModelError.feature(f"{router.chosen} of {router.experts} experts")
        self._router, self._width = router, resources.width
        self._norm = router.own_norm and build_norm(router.own_norm, resources, resources.width)
        self._matrix = resources.tensor(HalfMatrix(router.name, router.experts, resources.width))
        names = (f"{router.name}.bias" * router.bias, router.choice_bias, router.expert_scales)
        self._bias, self._choice_bias, self._expert_scales = (
            resources.tensor(Vector(name, (router.experts,))) if name else None for name in names
        )
        self._inputs = resources.scratch(resources.width)
        self._logits = resources.scratch(padded(router.experts, PANEL))
        product = HalfMatmul(PANEL, self._inputs.width, self._logits.width, adds=False)
        self._product = resources.kernel(product)
        self._chosen, self._weights = (resources.scratch(router.chosen) for _ in range(2))

    def chosen(self, frame: Frame, row: Value) -> Array:
        return frame.scratch(self._chosen)[row].of(I32)

    def weights(self, frame: Frame, row: Value) -> Array:
        return frame.scratch(self._weights)[row]

    def emit(self, frame: Frame, inputs: Inputs) -> None:
        code, rows, logits = frame.code, frame.scratch(self._inputs), frame.scratch(self._logits)
        with frame.each_row(frame.tokens) as row:
            values = self._norm.of(frame, frame.residual[row]) if self._norm else inputs(row)
            with code.loop(0, self._width, code.lanes) as at:
                rows[row][at] = values(at) * self._router.logit_scale
        tile, panels = code.target.tile_rows, logits.stride // PANEL
        tiles = frame.tokens.ceil_div(tile)
        with frame.phase(tiles * panels) as task:
            first, outputs = task % tiles * tile, task // tiles * PANEL
            panel = frame.weights(self._matrix).of(F16) + outputs * self._width
            code.call(
                self._product,
                rows=(frame.tokens - first).minimum(tile), depth=self._width,
                out=logits[first] + outputs, left=rows[first], right=panel,
                upcoming=panel + _PREFETCHED_INPUTS * PANEL,
            )  # fmt: skip
        with frame.each_row(frame.tokens) as row:
            self._score(frame, logits[row])
            self._choose(frame, logits[row], self.chosen(frame, row), self.weights(frame, row))

    def _score(self, frame: Frame, scores: Array) -> None:
        """In place of the logits. A softmax is left unnormalised."""
        code, count = frame.code, self._router.experts
        top = Variable(code.constant(_NEVER, F32))
        with code.loop(0, count) as expert:
            if self._bias:
                scores[expert] += frame.weights(self._bias).of(F32)[expert]
            top.value = top.value.maximum(scores[expert])
        with code.loop(0, count, code.lanes) as at:
            is_softmax, logits = self._router.scores == "softmax", scores.vector(at)
            scores[at] = exp(logits - top.value) if is_softmax else sigmoid(logits)

    def _choose(self, frame: Frame, scores: Array, chosen: Array, weights: Array) -> None:
        code, router = frame.code, self._router
        keys = code.stack(F32, router.experts)
        everything, total = (Variable(code.constant(0, F32)) for _ in range(2))
        with code.loop(0, router.experts) as expert:
            bias = frame.weights(self._choice_bias).of(F32)[expert] if self._choice_bias else 0
            # A NaN ranks last, but above those that are chosen, so that none is chosen twice.
            keys[expert] = code.constant(_NEVER / 2, F32).maximum(scores[expert] + bias)
            everything.value += scores[expert]
        with code.loop(0, router.chosen) as rank:
            best, top = Variable(rank), Variable(code.constant(_NEVER, F32))
            with code.loop(0, router.experts) as expert:
                best.value = (keys[expert] > top.value).select(expert, best.value)
                top.value = top.value.maximum(keys[expert])
            keys[best.value], chosen[rank] = _NEVER, best.value.cast("trunc", I32)
            total.value += scores[best.value]
        divisor = everything.value if router.scores == "softmax" else code.constant(1, F32)
        if router.normalises:
            divisor = total.value + 1e-6 * (router.scores == "sigmoid")
        with code.loop(0, router.chosen) as rank:
            expert = chosen[rank].index()
            scale = frame.weights(self._expert_scales).of(F32)[expert] if self._expert_scales else 1
            weights[rank] = scores[expert] / divisor * router.scale * scale
