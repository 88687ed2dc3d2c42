"""Rounds a matrix so that its outputs change least, on inputs like those that were seen.

Each block's scale is searched for, with errors weighed by their inputs' mean squares. Then the
columns are rounded one by one, those with the largest inputs first. Each makes up for the errors
of those before it, as far as their inputs are correlated. That is the idea of GPTQ.
"""

import ctypes
import os
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.errors import LoadError
from engines.native.compiler.code import Kernel
from engines.native.compiler.jit import address_of
from engines.native.formats.format import PANEL, padded
from engines.native.rounding.feedback import RoundWithFeedback
from engines.native.rounding.search import SearchScales
from engines.native.targets.target import Target
from engines.weights.blocks import Blocks, Scheme
from engines.weights.quantize import nearest

_COLUMNS_TOGETHER = int(os.environ.get("COLS", 1024))
# A few thousand tokens show chance correlations, and leave some inputs silent.
_SHRINKAGE, _FLOOR = float(os.environ.get("SHRINK", 0.3)), float(os.environ.get("FLOOR", 0.05))
_SPAN = 256


class InputMoments:
    def __init__(self, inputs: NDArray[np.float32], target: Target) -> None:
        """`inputs` has a row for each token."""
        self._target, width = target, padded(inputs.shape[1], _SPAN)
        inputs = np.pad(np.nan_to_num(inputs, posinf=0), [(0, 0), (0, width - inputs.shape[1])])
        inputs /= max(float(abs(inputs).max(initial=0)), 1e-30)
        squares = np.einsum("ti,ti->i", inputs, inputs)
        typical = float(np.median(squares[squares > 0])) if squares.any() else 1
        self._importance = np.empty(width, np.float32)
        self._runs: list[tuple[NDArray[np.intp], NDArray[np.float32]]] = []
        """Columns in the order of their rounding, and what each takes of the errors before it."""
        for columns in _runs_of(width):
            rising = columns[np.argsort(squares[columns])]
            own = inputs.take(rising, axis=1)
            products = own.T @ own / typical
            products[np.diag_indices(len(rising))] += _SHRINKAGE * products.diagonal() + _FLOOR
            factor = np.linalg.cholesky(products)
            self._importance[rising] = factor.diagonal() ** 2
            shares = (factor / factor.diagonal()).T[::-1, ::-1]
            self._runs.append((rising[::-1].copy(), np.ascontiguousarray(shares)))

    def round(self, weights: NDArray[Any], scheme: Scheme) -> Blocks:
        if not scheme.sub_span:
            return nearest(weights, scheme)
        if not np.isfinite(weights := weights.astype(np.float32)).all():
            raise LoadError("its weights hold NaN or infinity. Download it again")
        rows, width = len(weights), len(self._importance)
        weights = np.pad(weights, [(0, -rows % PANEL), (0, width - weights.shape[1])])
        panels = np.ascontiguousarray(weights.reshape(-1, PANEL, width).mT)

        def by_panel(span: int) -> NDArray[np.float32]:
            return np.zeros((len(panels), width // span, PANEL), np.float32)

        scales, offsets = by_panel(scheme.span), by_panel(scheme.span)
        sub_scales, sub_offsets, codes = *map(by_panel, [scheme.sub_span] * 2), by_panel(1)
        fields = scales, offsets, sub_scales, sub_offsets
        self._call(SearchScales(scheme), panels, self._importance, len(panels), width, *fields)
        for order, shares in self._runs:
            arguments = panels, len(panels), width, *fields, order, shares, len(order), codes
            self._call(RoundWithFeedback(scheme, _COLUMNS_TOGETHER), *arguments)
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

    def _call(self, kernel: Kernel, *arguments: NDArray[Any] | int) -> None:
        function = _function(kernel, self._target)
        function(*(a if isinstance(a, int) else a.ctypes.data for a in arguments))


def _runs_of(width: int) -> list[NDArray[np.intp]]:
    """Of whole spans."""
    spans = np.arange(width).reshape(-1, _SPAN)
    return [run.ravel() for run in np.array_split(spans, -(-width // _COLUMNS_TOGETHER))]


@cache
def _function(kernel: Kernel, target: Target) -> Any:
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kernel.PARAMETERS))
    return signature(address_of(kernel, target))
