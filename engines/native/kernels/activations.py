"""A matmul's inputs, quantised to 8 bits with a scale for each span.

Rows go in tiles, and a tile span by span, so that a matmul reads them from start to end. A tile's
span has each row's codes, then each row's scale, and then a sum for each part. That is an integer
which takes the weights' zero point off their products or, for weights with offsets, the float that
those multiply. Last come any corrections of the target's matrix unit, or the blocks' factors.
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
from engines.native.targets.target import LARGEST_INPUT, Products, Target
from engines.native.targets.unit import MatrixUnit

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
        """Where sums are in words, each block needs a scale or a factor of its own."""
        return BLOCK if self.target.largest_word and not self.has_factors else self.arithmetic.span

    @cached_property
    def has_factors(self) -> bool:
        products = self.target.products(self.arithmetic.codes)
        return bool(products.largest_factor) and self.arithmetic.span > BLOCK

    @property
    def parts(self) -> int:
        return self.span // BLOCK if self.has_factors else self.arithmetic.parts

    @property
    def rows(self) -> int:
        """Of a tile."""
        return self.target.input_rows(is_long=self.span > BLOCK)

    def rows_of(self, unit: MatrixUnit) -> int:
        """That it multiplies at a time."""
        return unit.tile_rows or self.target.product_rows(is_long=self.span > BLOCK)

    @cached_property
    def unit(self) -> MatrixUnit:
        return self.target.matrix_unit(self.arithmetic.codes, self.span)

    @property
    def products(self) -> Products:
        return self.unit.products(self.target.products(self.arithmetic.codes))

    @cached_property
    def fields(self) -> int:
        return 1 + self.parts * (2 if self.unit.corrects or self.has_factors else 1)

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
        blocks = np.arange(self.span // BLOCK)
        places = [
            [
                [*(self.word(row, first + n) for n in range(GROUPS)), scales_at + row]
                for first in range(0, self.span // GROUP, GROUPS)
            ]
            for row in range(self.rows)
        ]
        rows = tiles.take(places, axis=2)
        if self.has_factors:
            factors = scales_at + (1 + self.parts + blocks) * self.rows + np.c_[: self.rows]
            rows.view(np.float32)[..., -1] *= tiles.take(factors, axis=2) & 0xFFFF
        rows = rows.swapaxes(1, 2).reshape(-1, inputs // BLOCK, GROUPS + 1)
        written: WrittenRows = rows[rows[:, 0, -1] != 0]
        return written


WrittenRows = NDArray[np.uint32]
"""[rows, blocks, each group of codes and then the scale]"""


def dequantized(rows: WrittenRows, layout: InputLayout) -> NDArray[np.float32]:
    """As they were before any rotation."""
    values = rows[..., :-1].view(np.int8).astype(np.float32)
    values *= rows[..., -1:].view(np.float32)
    return rotation.undone(values.reshape(len(rows), -1), layout.arithmetic.rotation, layout.target)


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

    def field(self, index: Operand) -> Array:
        return self._fields + (self._row + index * self._layout.rows)

    def sum(self, part: Operand) -> Array:
        return self.field(1 + part)

    def start(self, part: Operand) -> Value:
        has_zero_point = self._layout.arithmetic.codes.zero_point
        return self.sum(part)[0] if has_zero_point else self._words.code.constant(0, I32)

    def factor(self, block: Operand) -> Array:
        return self.sum(block + self._layout.parts)

    def correction(self, part: int) -> Value:
        return self.sum(part + self._layout.parts).of(F32)[0]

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
        code, in_part = out.code, layout.span // layout.parts
        products = layout.products
        with code.loop(0, code.integers["count"] // layout.span) as index:
            floats = code.arrays["floats"] + index * layout.span
            record = InputSpan.at(layout, out + index * layout.span_bytes, code.integers["row"])
            for part, scale in enumerate(self._scales(layout, floats, record)):
                places, inverse = (
                    range(part * in_part, (part + 1) * in_part, code.lanes),
                    reciprocal(scale),
                )
                codes = [rounded(floats.vector(at), inverse) for at in places]
                for at, own in zip(places, codes, strict=True):
                    record.group(0, at // GROUP)[0] = own.cast("trunc", I8)
                record.sum(part)[0] = (
                    reduce(Value.__add__, codes).sum().cast("sitofp", F32) * scale
                    if self.arithmetic.has_offsets
                    else products.start(codes)
                )
                if layout.unit.corrects:
                    record.sum(layout.parts + part)[0] = layout.unit.row_correction(codes, products)
                with code.when(keeps_loss):
                    for at, own in zip(places, codes, strict=True):
                        floats[at] = floats.vector(at) - own.cast("sitofp", F32) * scale

    def _scales(self, layout: InputLayout, floats: Array, record: InputSpan) -> list[Value]:
        """Each part's. It stores them."""
        code, size = floats.code, BLOCK if layout.has_factors else layout.span
        products = layout.products
        least = [
            products.largest_input([floats.vector(first + at) for at in range(0, size, code.lanes)])
            * (1 / LARGEST_INPUT)
            for first in range(0, layout.span, size)
        ]
        # A maximum may drop a NaN. One of those fills all that was rotated with it.
        nans = (floats[at] * 0 for at in range(0, layout.span, self.arithmetic.rotation or BLOCK))
        most = products.largest_factor if layout.has_factors else 1
        scale = sum(nans, reduce(Value.maximum, least) * (1 / most)).maximum(1e-30)
        record.scale[0] = scale
        if not layout.has_factors:
            return [scale] * layout.parts
        factors = [rounded(own / scale + 0.51, 1) for own in least]
        for block, factor in enumerate(factors):
            record.factor(block)[0] = factor * 0x10001
        return [factor.cast("sitofp", F32) * scale for factor in factors]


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
