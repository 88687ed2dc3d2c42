"""Latent attention, which never makes a head's keys or values.

Queries are taken into the space of the cached rows, and the weighted sums of those out of it.
All heads attend as to one KV head, so a page holds each row twice: as a key and as a value.
"""

from dataclasses import dataclass

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.compiler.math import copy
from engines.native.compiler.values import Array, Rows, Value, Vectors
from engines.native.formats.format import BLOCK, padded
from engines.native.ops.bands import Band
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import build_norm, normalise
from engines.native.ops.qkv import QKV
from engines.native.resources import Extent, Resources
from engines.native.stage import Frame
from engines.native.targets.schedule import MOST_TILE_ROWS


@dataclass(frozen=True)
class _EachHead:
    """A band of all tokens for each. Its inputs begin a tile, and its results share their rows."""

    tokens: Value
    count: Value

    @property
    def most(self) -> Value:
        return self.count

    def first_input(self, head: Value) -> Value:
        tile = head.code.target.row_alignment
        return head * self.tokens.ceil_div(tile) * tile

    def cell(self, index: Value, groups: Value) -> tuple[Band, Value]:
        head = index // groups
        return Band(index.code.value(0), self.tokens, self.first_input(head), head), index % groups


class _HeadMatrices:
    def __init__(
        self, source: description.Linear, resources: Resources, heads: int, *sizes: int
    ) -> None:
        self._heads, (self._inputs, outputs) = heads, sizes
        rows = Extent(heads, heads * MOST_TILE_ROWS)
        self._linear = Linear(
            source, resources, self._inputs, (outputs,), experts=heads, rows=rows, factor_rows=heads
        )

    def write(self, frame: Frame, row: Value, head: Value, floats: Array) -> None:
        own = self._linear.input_row(frame, self._bands(frame).first_input(head) + row, head)
        own.write(0, self._inputs, floats.vector)

    def multiply(self, frame: Frame, out: Rows, head_stride: int) -> None:
        self._linear.multiply_bands(
            frame, self._bands(frame), Output(out, expert_stride=head_stride)
        )

    def _bands(self, frame: Frame) -> _EachHead:
        return _EachHead(frame.tokens, frame.code.value(self._heads))


class LatentQKV(QKV):
    def _claim_matrices(self, resources: Resources, inputs: int, parts: tuple[int, ...]) -> None:
        assert self._attention.latent
        self._latent = latent = self._attention.latent
        heads, low = self.heads, latent.queries
        sizes = [latent.rank, latent.key_dim, latent.value_dim, *([low.rank] if low else [])]
        if odd := [size for size in sizes if size % BLOCK]:
            raise UnsupportedModelError.feature(
                f"a latent size of {odd[0]} (no multiple of {BLOCK})"
            )
        self._turning = heads.dim - latent.rank
        queries = heads.count * (latent.key_dim + self._turning)
        parts = low.rank if low else queries, latent.rank, self._turning
        self._linear = Linear(self._attention.qkv, resources, inputs, parts)
        self._first = self._queries = resources.scratch(self._linear.outputs)
        self._norm, self._up = build_norm(latent.norm, resources, latent.rank), None
        if low:
            self._query_norm = build_norm(low.norm, resources, low.rank)
            self._up = Linear(low.up, resources, low.rank, (queries,))
            self._queries = resources.scratch(padded(queries))
        self._keys = _HeadMatrices(latent.keys, resources, heads.count, latent.key_dim, latent.rank)

    def _multiply(self, frame: Frame, inputs: Inputs) -> None:
        first, queries = frame.scratch(self._first), frame.scratch(self._queries)
        _, rows, turning = self._linear.starts
        only_caches, heads = self._attention.only_caches, self.heads

        def low_rank(row: Value) -> Vectors:
            return self._query_norm.of(frame, first[row])

        self._linear.emit(frame, frame.tokens, inputs, Output(first), rows * only_caches)
        if self._up and not only_caches:
            self._up.emit(frame, frame.tokens, low_rank, Output(queries))
        count = 1 if only_caches else 1 + heads.count
        with (
            frame.each_piece(frame.tokens, count, 1) as (row, start, end),
            frame.code.loop(start, end) as number,
        ):
            with frame.code.when(number.equals(0)):
                key = self._part(frame, row, "k")
                copy(key, first[row] + turning, self._turning)
                normalise(frame, self._norm, first[row] + rows, key + self._turning)
            with frame.code.when(number > 0):
                head, size = number - 1, self._latent.key_dim
                query = queries[row] + head * (size + self._turning)
                self._keys.write(frame, row, head, query)
                copy(self._part(frame, row, "q") + head * heads.dim, query + size, self._turning)
        if not only_caches:
            out = self._part(frame, frame.code.value(0), "q") + self._turning
            self._keys.multiply(frame, Rows(out, self._projected.width), heads.dim)


class LatentOutput:
    heads_together = 1

    def __init__(self, attention: description.Attention, _qkv: QKV, resources: Resources) -> None:
        assert attention.latent
        latent, heads = attention.latent, attention.heads
        self._turning, self._dim = heads.dim - latent.rank, latent.value_dim
        self._values = _HeadMatrices(latent.values, resources, heads.count, latent.rank, self._dim)
        self._results = resources.scratch(heads.count * self._dim)
        self._output = Linear(attention.output, resources, self._results.width, (resources.width,))

    def write(self, frame: Frame, row: Value, head: Value, results: Array) -> None:
        self._values.write(frame, row, head, results + self._turning)

    def emit(self, frame: Frame, out: Output) -> None:
        self._values.multiply(frame, results := frame.scratch(self._results), self._dim)
        self._output.emit(frame, frame.tokens, lambda row: results[row].vector, out)
