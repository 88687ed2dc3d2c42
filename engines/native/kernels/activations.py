"""A matmul's inputs, quantised to 8 bits with a scale for each span.

Rows go in tiles, and a tile span by span, so that a matmul reads them from start to end. A tile's
span has each row's codes, then each row's scale, and then a sum for each part. That is an integer
which takes the weights' zero point off their products or, for weights with offsets, the float that
those multiply. Any corrections of the target's matrix unit come last.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import reciprocal, rounded
from engines.native.compiler.values import F32, I8, I32, Array, Operand, Value, Vectors
from engines.native.formats import rotation
from engines.native.formats.format import BLOCK, GROUP, GROUPS, Arithmetic, Count
from engines.native.targets.target import LARGEST_INPUT, Target

_FLOATS_AT_ONCE = 256


def most_row_bytes(arithmetic: Arithmetic, inputs: int) -> int:
    """On any target."""
    return inputs // BLOCK * (BLOCK + 4 + 8 * arithmetic.parts)


@dataclass(frozen=True)
class InputLayout:
    arithmetic: Arithmetic
    target: Target

    @cached_property
    def span(self) -> int:
        """Sums in words cannot run on past a block."""
        return BLOCK if self.target.largest_word else self.arithmetic.span

    @property
    def rows(self) -> int:
        """Of a tile."""
        return self.target.input_rows

    @cached_property
    def corrects(self) -> bool:
        return self.target.matrix_unit(self.arithmetic.codes, self.span).corrects

    @cached_property
    def fields(self) -> int:
        return 1 + self.arithmetic.parts * (1 + self.corrects)

    @property
    def span_bytes(self) -> int:
        """Of a tile."""
        return self.rows * (self.span + 4 * self.fields)

    def tile(self, first: Array, row: Value, inputs: Operand) -> Array:
        """The one with that row, where a row has that many inputs."""
        return first + row // self.rows * (inputs // self.span * self.span_bytes)

    def word(self, row: Count, group: int) -> Count:
        """Where a tile's span has that group."""
        turn = self.target.unit.rows
        first = row // turn * (turn * self.span // GROUP) + row % turn * turn
        return first + (group // turn * turn * turn + group % turn)

    def written(self, memory: NDArray[np.uint8], inputs: int) -> "WrittenRows":
        """Those that memory which was zeroed now holds."""
        tile = (inputs // self.span, self.span_bytes // 4)
        words = memory[: len(memory) - len(memory) % (4 * math.prod(tile))].view(np.uint32)
        tiles, scales_at = words.reshape(-1, *tile), self.rows * self.span // GROUP
        tiles = tiles[tiles[:, 0, scales_at : scales_at + self.rows].any(axis=1)]
        places = [
            [*(self.word(row, group) for group in range(self.span // GROUP)), scales_at + row]
            for row in range(self.rows)
        ]
        rows = tiles.take(places, axis=2).swapaxes(1, 2)
        written: WrittenRows = rows[rows[:, :, 0, -1] != 0]
        return written


WrittenRows = NDArray[np.uint32]
"""[rows, spans, each group of codes and then the scale]"""


def dequantized(rows: WrittenRows, arithmetic: Arithmetic) -> NDArray[np.float32]:
    """As they were before any rotation."""
    values = rows[..., :-1].view(np.int8).astype(np.float32)
    values *= rows[..., -1:].view(np.float32)
    return rotation.undone(values.reshape(len(rows), -1), arithmetic.rotation)


class InputSpan:
    """A row's part of a tile's span."""

    def __init__(self, layout: InputLayout, words: Array, fields: Array, row: int) -> None:
        self._layout, self._words, self._fields, self._row = layout, words, fields, row
        self.scale = self.field(0).of(F32)

    @classmethod
    def at(cls, layout: InputLayout, span: Array, row: Value) -> "InputSpan":
        first = span.of(I32)
        fields = first + (row + layout.rows * layout.span // GROUP)
        return InputSpan(layout, first + layout.word(row, 0), fields, 0)

    def below(self, rows: int) -> "InputSpan":
        """From a row that begins a turn."""
        return InputSpan(self._layout, self._words, self._fields, self._row + rows)

    def field(self, index: int) -> Array:
        return self._fields + (self._row + index * self._layout.rows)

    def sum(self, part: int) -> Array:
        return self.field(1 + part)

    def start(self, part: int) -> Value:
        has_zero_point = self._layout.arithmetic.codes.zero_point
        return self.sum(part)[0] if has_zero_point else self._words.code.constant(0, I32)

    def correction(self, part: int) -> Value:
        return self.sum(self._layout.arithmetic.parts + part).of(F32)[0]

    def group(self, block: Operand, group: int) -> Array:
        return self._block(block) + self._layout.word(self._row, group)

    def broadcast(self, block: Operand, group: int) -> Value:
        index = self._layout.word(self._row, group)
        return self._layout.target.broadcast(self._block(block), index)

    def _block(self, block: Operand) -> Array:
        return self._words + block * self._layout.word(0, GROUPS)


@dataclass(frozen=True)
class Quantize(Kernel):
    """`count` floats, which it overwrites, to a row of the tile's spans from `out` on.

    What the rounding loses goes to `remainders`, unless that is 0.
    """

    PARAMETERS = {"floats": F32, "count": None, "out": I8, "remainders": None, "row": None}

    arithmetic: Arithmetic

    def emit(self, code: Code) -> None:
        layout, given = InputLayout(self.arithmetic, code.target), code.integers
        if size := self.arithmetic.rotation:
            with code.loop(0, given["count"], size) as at:
                rotation.rotate(code.arrays["floats"] + at, size)
        has_two = given["remainders"] > 0
        with code.loop(0, has_two.index() + 1) as term:
            out = (term > 0).select(given["remainders"], code.arrays["out"].address)
            self._round(layout, out.pointer(I8), keeps_loss=has_two)

    def _round(self, layout: InputLayout, out: Array, keeps_loss: Value) -> None:
        code, weights = out.code, self.arithmetic
        products = code.target.products(weights.codes)
        unit = code.target.matrix_unit(weights.codes, layout.span)
        with code.loop(0, code.integers["count"] // layout.span) as index:
            floats = code.arrays["floats"] + index * layout.span
            record = InputSpan.at(layout, out + index * layout.span_bytes, code.integers["row"])
            vectors = {at: floats.vector(at) for at in range(0, layout.span, code.lanes)}
            largest = products.largest_input([*vectors.values()])
            record.scale[0] = scale = (largest * (1 / LARGEST_INPUT)).maximum(1e-30)
            inverse = reciprocal(scale)
            codes = [rounded(own, inverse) for own in vectors.values()]
            for at, own in zip(vectors, codes, strict=True):
                record.group(0, at // GROUP)[0] = own.cast("trunc", I8)
            in_part = len(codes) // weights.parts
            for part in range(weights.parts):
                some = codes[part * in_part :][:in_part]
                record.sum(part)[0] = (
                    reduce(Value.__add__, some).sum().cast("sitofp", F32) * scale
                    if weights.has_offsets
                    else products.start(some)
                )
                if unit.corrects:
                    record.sum(weights.parts + part)[0] = unit.row_correction(some, products)
            with code.when(keeps_loss):
                for at, own in zip(vectors, codes, strict=True):
                    floats[at] = floats.vector(at) - own.cast("sitofp", F32) * scale


class QuantizedRow:
    def __init__(
        self,
        terms: list[Array],
        row: Value,
        inputs: int,
        arithmetic: Arithmetic,
        factors: Array | None = None,
    ) -> None:
        """Values are multiplied by any `factors`. What rounding loses goes to a second term."""
        self._layout = layout = InputLayout(arithmetic, row.code.target)
        self._tiles = [layout.tile(first, row, inputs) for first in terms]
        self._row, self._inputs, self._factors = row % layout.rows, inputs, factors

    def write(self, start: Operand, count: int, values: Vectors) -> None:
        """Whole spans of the weights'."""
        code, layout, span = self._row.code, self._layout, self._layout.arithmetic.span
        assert count % span == 0
        size = span * math.gcd(count // span, max(1, _FLOATS_AT_ONCE // span))
        floats = code.stack(F32, size)
        with code.loop(0, count, size) as first:
            with code.loop(0, size, code.lanes) as at:
                own, factors = values(first + at), self._factors
                floats[at] = own if factors is None else own * factors.vector(first + at + start)
            offset = (first + start) // layout.span * layout.span_bytes
            out, *rest = (tile + offset for tile in self._tiles)
            code.call(
                Quantize(layout.arithmetic),
                floats=floats, count=size, out=out, row=self._row,
                remainders=rest[0] if rest else 0,
            )  # fmt: skip

    def copy_to(self, other: "QuantizedRow") -> None:
        code, layout = self._row.code, self._layout
        turn = code.target.unit.rows
        run = GROUPS if turn == 1 else turn
        with code.loop(0, self._inputs // layout.span) as index:
            for tiles in zip(self._tiles, other._tiles, strict=True):
                source, target = (
                    InputSpan.at(layout, tile + index * layout.span_bytes, own._row)
                    for tile, own in zip(tiles, (self, other), strict=True)
                )
                for group in range(0, layout.span // GROUP, run):
                    target.group(0, group)[0] = source.group(0, group).vector(0, run)
                for field in range(layout.fields):
                    target.field(field)[0] = source.field(field)[0]
