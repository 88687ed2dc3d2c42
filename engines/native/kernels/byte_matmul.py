"""The two matmuls of attention in bytes: some rows, times a few pages' keys or values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import F32, I8, I32, I64, Array, Rows, Value
from engines.native.formats.format import BLOCK, GROUP, GROUPS
from engines.native.targets.target import Target, Weights
from engines.native.targets.unit import ByteTile, Place, Right
from engines.system.buffers import LINE
from engines.types import PAGE_TOKENS

SCALES_BYTES = 4 * PAGE_TOKENS
"""A float for each position stands before the codes."""
KEYS = Weights(largest_code=255, zero_point=128, largest_norm=240)
VALUE_RUN = 4
"""Values are summed in runs of that many groups of positions, and where words must hold
their sums, those are evenly spread over the page."""
_MOST_PANEL_DIMENSIONS = 64  # A chunk's panels then stay in the L1 cache for all rows.


def tile_columns(target: Target, rows: int, width: int) -> range:
    """Those that a tile covers at a time, of that many."""
    is_wide = rows <= target.schedule.wide_rows and width % (4 * target.lanes) == 0
    return range(0, (4 if is_wide else 2) * target.lanes, target.lanes)


def byte_tile(code: Code, rows: int, columns: range) -> ByteTile:
    return code.target.unit.byte_tile(code, rows, columns)


class LeftRow:
    """Its codes, its scale, and for a query what each block's sum starts from."""

    def __init__(self, first: Array, depth: int) -> None:
        self.codes, self.scale = first, (first + depth).of(F32)
        self.starts = self.scale.of(I32) + 1

    @staticmethod
    def size(depth: int) -> int:
        return depth + 4 + 4 * depth // BLOCK


def value_word(dim: int, group: Value, dimension: Value) -> Value:
    """Where a page has that group of positions, among the words of its values."""
    panel = _panel(dim)
    return (dimension // panel * (PAGE_TOKENS // GROUP) + group) * panel + dimension % panel


def _panel(dim: int) -> int:
    return math.gcd(dim, _MOST_PANEL_DIMENSIONS)


@dataclass(frozen=True)
class _ByteMatmul(Kernel):
    """As it reads one of the `pages`, it prefetches the same places of one that is `upcoming`.

    2 ** `spread` whole tiles each take a share of that, since one alone would wait for the memory.
    """

    PARAMETERS = {
        "rows": None, "out": F32, "left": I8,
        "pages": I64, "upcoming": I64, "first_page": None, "end_page": None,
        "spread": None, "first_tile": None,
    }  # fmt: skip

    dim: int
    out_stride: int


class _Page:
    def __init__(self, number: Value, dim: int) -> None:
        arrays, self._dim = number.code.arrays, dim
        self._own, self._upcoming = (arrays[n][number].pointer(I8) for n in ("pages", "upcoming"))
        self.scales = self._own.of(F32)

    def prefetch_scales(self) -> None:
        for line in range(0, SCALES_BYTES, LINE):
            (self._upcoming + line).prefetch()

    def groups(self, rows: list[Value], word: Value, stride: int, columns: range) -> Right:
        """From that word of its codes on, where each group is `stride` words after the last."""
        code = word.code
        spread = (
            code.integers["spread"]
            if len(rows) == code.target.schedule.tile_rows
            else code.value(0)
        )
        tile = code.integers["first_tile"] + rows[0] // code.target.schedule.tile_rows
        share = (tile & (code.value(1) << spread) - 1) * (PAGE_TOKENS * self._dim)
        own = self._own + (word * GROUP + SCALES_BYTES)
        upcoming = self._upcoming + ((share + word * GROUP >> spread) + SCALES_BYTES)
        step = code.value(stride * GROUP) >> spread

        def right(group: int) -> dict[int, Value]:
            for line in range(0, columns.stop * GROUP, LINE):
                (upcoming + step * group + line).prefetch()
            at = group * stride * GROUP
            return {n: own.vector(at + n * GROUP, GROUP * code.lanes) for n in columns}

        return right


def _tiles(code: Code, width: int) -> Iterator[tuple[list[Value], Value, range]]:
    """Writes the caller's code for each size of tile: its rows, first column and columns."""
    rows, most = code.integers["rows"], code.target.schedule.tile_rows
    with code.loop(0, rows, most) as row:
        for count in code.for_each_count((rows - row).minimum(most), most):
            columns = tile_columns(code.target, count, width)
            with code.loop(0, width, columns.stop) as first:
                yield [row + index for index in range(count)], first, columns


class KeyProduct(_ByteMatmul):
    """out = queries @ keys, with the keys as weights."""

    def emit(self, code: Code) -> None:
        with code.loop(code.integers["first_page"], code.integers["end_page"]) as number:
            page = _Page(number, self.dim)
            page.prefetch_scales()
            out = Rows(code.arrays["out"] + number * PAGE_TOKENS, self.out_stride)
            queries = Rows(code.arrays["left"], LeftRow.size(self.dim))
            for rows, first, columns in _tiles(code, PAGE_TOKENS):
                left = [LeftRow(queries[row], self.dim) for row in rows]
                totals = self._sums(left, page, rows, first, columns)
                scales = {at: page.scales.vector(first + at) for at in columns}
                for index, row in enumerate(rows):
                    scale = left[index].scale[0]
                    for at in columns:
                        floats = totals[index, at].cast("sitofp", F32)
                        out[row][first + at] = floats * scale * scales[at]

    def _sums(
        self, left: list[LeftRow], page: _Page, rows: list[Value], first: Value, columns: range
    ) -> dict[Place, Value]:
        code = first.code
        tile, products = byte_tile(code, len(left), columns), code.target.products(KEYS)
        with code.loop(0, self.dim // BLOCK) as block:
            starts = [own.starts[block].broadcast(code.lanes) for own in left]
            tile.add(
                [own.codes.of(I32) + block * GROUPS for own in left],
                page.groups(rows, block * (GROUPS * PAGE_TOKENS) + first, PAGE_TOKENS, columns),
                range(GROUPS),
                lambda index, total: products.continued(total, starts[index]),
            )
        return tile.totals()


@dataclass(frozen=True)
class ValueProduct(_ByteMatmul):
    """out = weights @ values. The weights are positive, and have the values' scales in them."""

    places: int
    left_stride: int

    def emit(self, code: Code) -> None:
        weights = Rows(code.arrays["left"], self.left_stride)
        with code.loop(code.integers["first_page"], code.integers["end_page"]) as number:
            _Page(number, self.dim).prefetch_scales()
        with code.loop(0, self.dim, _panel(self.dim)) as panel:
            out = Rows(code.arrays["out"] + panel, self.out_stride)
            for rows, first, columns in _tiles(code, _panel(self.dim)):
                left = [LeftRow(weights[row], self.places) for row in rows]
                totals = self._sums(left, rows, panel * (PAGE_TOKENS // GROUP) + first, columns)
                for index, row in enumerate(rows):
                    scale = left[index].scale[0]
                    for at in columns:
                        out[row][first + at] = totals[index, at].cast("sitofp", F32) * scale

    def _sums(
        self, left: list[LeftRow], rows: list[Value], word: Value, columns: range
    ) -> dict[Place, Value]:
        code, groups, panel = word.code, PAGE_TOKENS // GROUP, _panel(self.dim)
        tile, runs = byte_tile(code, len(left), columns), groups // VALUE_RUN
        step, spread = (1, runs) if code.target.largest_word else (VALUE_RUN, 1)
        with code.loop(code.integers["first_page"], code.integers["end_page"]) as number:
            page = _Page(number, self.dim)
            with code.loop(0, runs * step, step) as start:
                tile.add(
                    [own.codes.of(I32) + (number * groups + start) for own in left],
                    page.groups(rows, word + start * panel, panel, columns),
                    range(0, VALUE_RUN * spread, spread),
                    lambda _, total: code.target.dot(total, VALUE_RUN),
                    weights_are_left=True,
                )
        return tile.totals()
