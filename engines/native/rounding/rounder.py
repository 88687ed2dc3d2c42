"""Rounds a matrix so that its outputs change least, on inputs like those that were seen.

Each block's scale is searched for, with errors weighed by their inputs' mean squares. Then the
columns are rounded one by one, those with the largest inputs first. Each makes up for the errors
of those before it, as far as their inputs are correlated. That is the idea of GPTQ.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.jit import call
from engines.native.formats.format import PANEL, padded
from engines.native.rounding.feedback import RoundWithFeedback
from engines.native.rounding.search import SearchScales
from engines.native.targets.target import Target
from engines.weights.blocks import Blocks, Scheme
from engines.weights.quantize import check_finite

_SPAN = 256
"""Columns make up for each other within this many. More gained nothing on a few thousand tokens."""
# So few tokens show chance correlations, and leave some inputs silent.
_SHRINKAGE, _FLOOR = 0.3, 0.05
# A few inputs are thousands of times the others at a text's first token. If they counted in full,
# their neighbours would be bent to serve them, at the cost of every other token.
_LARGEST_SQUARE = 300


class CalibratedRounder:
    def __init__(self, inputs: Iterable[NDArray[np.float32]], width: int, target: Target) -> None:
        """`inputs` come in batches, with a row for each token."""
        products = _products(inputs, padded(width, _SPAN))
        squares, diagonal = products.diagonal(axis1=1, axis2=2), np.arange(_SPAN)
        typical = float(np.median(squares[squares > 0])) if squares.any() else 1
        rising = np.argsort(squares)
        damping = np.maximum(typical, squares / _LARGEST_SQUARE) ** -0.5
        products = products * damping[:, :, None] * damping[:, None]
        products = np.stack([own[at][:, at] for own, at in zip(products, rising, strict=True)])
        products[:, diagonal, diagonal] += _SHRINKAGE * products[:, diagonal, diagonal] + _FLOOR
        factors = np.linalg.cholesky(products)
        pivots = factors[:, diagonal, diagonal]
        self._target = target
        self._importance = np.take_along_axis(pivots**2, np.argsort(rising), axis=1).ravel()
        self._orders = (rising + _SPAN * np.arange(len(rising))[:, None])[:, ::-1].copy()
        self._shares = (factors / pivots[:, None]).mT[:, ::-1, ::-1].copy()

    def __call__(self, weights: NDArray[Any], scheme: Scheme) -> Blocks:
        check_finite(weights := weights.astype(np.float32))
        rows, width = len(weights), len(self._importance)
        weights = np.pad(weights, [(0, -rows % PANEL), (0, width - weights.shape[1])])
        panels = np.ascontiguousarray(weights.reshape(-1, PANEL, width).mT)

        def by_panel(span: int) -> NDArray[np.float32]:
            return np.zeros((len(panels), width // span, PANEL), np.float32)

        scales, offsets = by_panel(scheme.span), by_panel(scheme.span)
        sub_scales, sub_offsets, codes = *map(by_panel, [scheme.sub_span] * 2), by_panel(1)
        run = partial(
            call, target=self._target, weights=panels, panels=len(panels), width=width,
            scales=scales, offsets=offsets, sub_scales=sub_scales, sub_offsets=sub_offsets,
        )  # fmt: skip
        run(SearchScales(scheme), importance=self._importance)
        for order, shares in zip(self._orders, self._shares, strict=True):
            run(RoundWithFeedback(scheme, _SPAN), order=order, shares=shares, codes=codes)
        blocks = Blocks(
            scheme,
            codes.astype(np.uint8),
            scales.astype(scheme.scale_type),
            sub_scales.astype(np.uint8 if scheme.offsets else np.int8),
        )
        if scheme.offsets:
            own = offsets.astype(scheme.scale_type), sub_offsets.astype(np.uint8)
            blocks = blocks._replace(offsets=own[0], sub_offsets=own[1])
        return blocks.mapped(lambda field: field.mT.reshape(len(weights), -1)[:rows])


def _products(inputs: Iterable[NDArray[np.float32]], width: int) -> NDArray[np.float32]:
    """Of each two inputs of one span, summed over the tokens."""
    products = np.zeros((width // _SPAN, _SPAN, _SPAN), np.float32)
    for rows in inputs:
        for start, sums in zip(range(0, width, _SPAN), products, strict=True):
            own = rows[:, start : start + _SPAN]
            sums[: own.shape[1], : own.shape[1]] += own.T @ own
    return products if np.isfinite(products).all() else np.zeros_like(products)
