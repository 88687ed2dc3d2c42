"""Factors that share each channel's size evenly between the two sides of a product.

Rounding adds noise in proportion to the norm of a block, so a product's noise grows with both
sides' norms. That is least when each channel is equally large on both. However a model happens to
split a channel between them, it then comes to the same rounded numbers.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from engines.native.calibration.sample import Sample
from engines.native.formats.format import BLOCK
from engines.native.kernels.activations import InputLayout, WrittenRows, dequantized
from engines.native.program import PlacedStage
from engines.native.resources import Projections
from engines.native.tensors import CacheFactors, Floats, Matrix

_NEXT_TO_NOTHING = 2.0**-32  # Of the usual square.
# A channel that was silent in these texts may speak in others, and an expert may have seen only a
# row or two. So each channel also counts as an ordinary one, for a tenth of the rows or for twenty.
_ORDINARY_SHARE, _ORDINARY_ROWS = 0.1, 20
# At a text's first token, a few channels are thousands of times the others. They need their
# precision, but get it from their neighbours. So a row counts for no more than this many.
_HEAVIEST_ROW = 4000
# The power of a channel's size that moves into the weights. Those of a few bits have less room, and
# their quantizer already favours the columns that matter.
_EVEN, _TO_FEW_BITS = 0.5, 0.25


def sizes_of(squares: Floats) -> Floats:
    """Along the last axis, as multiples of the usual one. None is 0."""
    squares = np.nan_to_num(squares, nan=0, posinf=0)
    sizes: Floats = np.sqrt((squares / _usual(squares)).clip(_NEXT_TO_NOTHING))
    return sizes


def _usual(squares: Floats) -> Floats:
    medians = np.median(squares, axis=-1, keepdims=True)
    means = squares.mean(axis=-1, keepdims=True)
    usual: Floats = np.where(medians > 0, medians, means).clip(1e-30)
    return usual


class _Rows(NamedTuple):
    factor_row: int
    records: WrittenRows


class SeenInputs:
    """What a matrix gets from a sample's texts. Its stage's earlier matrices must be converted."""

    def __init__(
        self, sample: Sample, placed: PlacedStage, matrix: Matrix, columns: Floats
    ) -> None:
        """They are read in 8 bits, so each is first multiplied by the size of its column."""
        resources = placed.stage.resources
        self._layout = InputLayout(matrix.arithmetic, sample.target)
        self._columns, self._seen = columns, list[_Rows]()
        factors = sample.weights[resources.offsets[matrix] + matrix.factor_offset :]
        factors[: columns.nbytes] = columns.view(np.uint8).ravel()
        room = sample.bytes_of(resources.inputs[matrix])
        for step in sample.steps:
            room[:] = 0
            with sample.tried(placed, step, list(resources.inputs).index(matrix)):
                rows = self._layout.written(room, matrix.blocks * BLOCK)
            if resources.shares and matrix.factor_rows > 1:
                shares = sample.bytes_of(resources.shares).view(np.int32).reshape(-1, 3)
                experts, _, counts = shares[: shares[-1, 0]].T
                self._seen += map(_Rows, experts.tolist(), np.split(rows, counts.cumsum()[:-1]))
            elif matrix.factor_rows > 1:  # Each head has a row for each token.
                self._seen += map(_Rows, count(), np.split(rows.copy(), matrix.factor_rows))
            elif not resources.inputs[matrix].rows.a_token:  # They are not the step's tokens.
                self._seen.append(_Rows(0, rows.copy()))
            else:  # Copies for each token's experts may follow.
                self._seen.append(_Rows(0, rows[: len(step.positions)].copy()))
        is_coarse = matrix.weight_format.scheme.sub_span
        self.factors = input_factors(self._floats(), columns, _TO_FEW_BITS if is_coarse else _EVEN)
        """For the inputs, as [factor_rows, whole blocks]."""

    def balanced(self) -> Iterator[Floats]:
        """In batches, times their factors."""
        for row, floats in self._floats():
            yield floats * (self.factors[row] / self._columns[row])

    def _floats(self) -> Iterator[tuple[int, Floats]]:
        for row, records in self._seen:
            floats = dequantized(records, self._layout)
            yield row, np.nan_to_num(floats, copy=False, posinf=0, neginf=0)


def input_factors(
    batches: Iterable[tuple[int, Floats]], columns: Floats, moved: float = _EVEN
) -> Floats:
    """From rows of inputs times their `columns`' sizes, which it overwrites."""
    sums, counts = np.zeros_like(columns), np.zeros((len(columns), 1), np.float32)
    ordinary = np.zeros_like(counts)
    for row, floats in batches:
        totals = np.square(floats, out=floats).sum(axis=1).clip(1e-30)
        usual = np.median(totals)
        weights = np.minimum(_HEAVIEST_ROW * usual / totals, 1)
        sums[row] += np.einsum("ij,i->j", floats, weights)
        counts[row] += len(floats)
        # A usual row's mean. Behind a gate, most channels of any one row are next to nothing.
        ordinary[row] += usual / floats.shape[1] * len(floats)
    shares = np.maximum(_ORDINARY_SHARE, _ORDINARY_ROWS / counts.clip(1))
    factors: Floats = columns / sizes_of(sums + shares * ordinary) ** moved
    return factors


def column_sizes(matrix: Matrix, squares: Iterator[tuple[int, Floats]]) -> Floats:
    sums = np.zeros((matrix.factor_rows, matrix.inputs), np.float32)
    for row, own in squares:
        sums[row] += own
    return np.pad(sizes_of(sums), [(0, 0), (0, -matrix.inputs % BLOCK)], constant_values=1)


def cache_factors(sample: Sample, placed: PlacedStage, projections: Projections) -> Floats:
    """Keys are balanced with their queries, and values with each other."""
    step, heads = sample.steps[0], projections.heads
    of_tokens = projections.scratch, len(step.positions)
    undo = sample.bookmark(step)
    sample.run(placed, step, projections.matrices)
    undo()

    def squares(part: str, number: int) -> Floats:
        scratch, length = (part != "q" and projections.source) or of_tokens
        rows = sample.bytes_of(scratch).view(np.float32).reshape(-1, scratch.width)
        own = rows[:length, projections.starts[part] :][:, : number * heads.dim]
        by_head = np.square(own).reshape(len(own), heads.kv_count, -1, heads.dim)
        means: Floats = by_head.mean(axis=(0, 2))
        return means

    def turned(squares: Floats) -> Floats:
        """Over a long text, each of a pair takes on the size of both."""
        if projections.pairs:
            both = np.tile(squares[:, projections.pairs].mean(axis=2), 2)
            squares[:, : both.shape[1]] = both
        return squares

    queries, keys = turned(squares("q", heads.count)), turned(squares("k", heads.kv_count))
    moved, values = np.sqrt(sizes_of(keys) / sizes_of(queries)), squares("v", heads.kv_count)
    sizes = sizes_of(values + _ORDINARY_SHARE * _usual(values))
    by_name = {"queries": moved, "keys": 1 / moved, "values": 1 / sizes, "results": sizes}
    return np.stack([by_name[name] for name in CacheFactors.ROWS])
