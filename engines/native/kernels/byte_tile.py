"""Sums in integers for some rows and vectors of columns, which run on over many groups of bytes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TypeAlias

from engines.native.compiler.code import Code
from engines.native.compiler.pairs import Place, by_output, swapped, swapped_rows
from engines.native.compiler.values import I8, I32, Array, Value, Variable
from engines.native.formats.format import GROUP
from engines.native.targets.target import Dot, Target

Right: TypeAlias = Callable[[int], Mapping[int, Value]]
"""A group's bytes, by column."""
DotFor: TypeAlias = Callable[[int, Value], Dot]
"""For a row, and its sum so far."""


class ByteTile:
    def __init__(self, code: Code, rows: int, columns: range) -> None:
        zero = code.constant(0, I32).broadcast(code.lanes)
        self._code, self._columns = code, columns
        self._sums = {place: Variable(zero) for place in product(range(rows), columns)}

    def add(
        self,
        left: Sequence[Array],
        right: Right,
        groups: range,
        dot_for: DotFor,
        *,
        weights_are_left: bool = False,
    ) -> None:
        """`left` has each row's groups, as words."""
        dots = {place: dot_for(place[0], total.value) for place, total in self._sums.items()}
        for group in groups:
            vectors = right(group)
            for row, own in enumerate(self._code.target.broadcast(words, group) for words in left):
                for column, other in vectors.items():
                    dots[row, column].add(*((own, other) if weights_are_left else (other, own)))
        for place, dot in dots.items():
            self._sums[place].value = dot.total()

    def totals(self) -> dict[Place, Value]:
        return {place: total.value for place, total in self._sums.items()}


class _PairedTile(ByteTile):
    """Both sides are signed, and groups are consecutive."""

    def __init__(self, code: Code, rows: int, columns: range) -> None:
        super().__init__(code, rows + rows % 2, columns)
        self._rows = rows

    def add(
        self,
        left: Sequence[Array],
        right: Right,
        groups: range,
        dot_for: DotFor,
        *,
        weights_are_left: bool = False,
    ) -> None:
        code = self._code
        dots = {place: code.target.paired_dot(own.value, code) for place, own in self._sums.items()}
        for group in groups[::2]:
            first, second = right(group), right(group + 1)
            vectors = {at: by_output(first[at], second[at]) for at in self._columns}
            for row in range(0, len(left), 2):
                both = left[row], left[min(row + 1, len(left) - 1)]
                pair = swapped(*(words.vector(group - group % code.lanes) for words in both))
                inputs = pair[group // 2 % 2].bitcast(I8, GROUP * code.lanes)
                for column, half in product(self._columns, range(2)):
                    dots[row + half, column].add(vectors[column][half], inputs)
        for place, dot in dots.items():
            self._sums[place].value = dot.total()

    def totals(self) -> dict[Place, Value]:
        rows = swapped_rows(super().totals())
        return {place: total for place, total in rows.items() if place[0] < self._rows}


def tile_columns(target: Target, rows: int, width: int) -> range:
    """Those that a tile covers at a time, of that many."""
    is_wide = rows <= target.wide_rows and width % (4 * target.lanes) == 0
    return range(0, (4 if is_wide else 2) * target.lanes, target.lanes)


def byte_tile(code: Code, rows: int, columns: range) -> ByteTile:
    is_paired = code.target.rows_together > 1 and rows > 2  # Fewer would not repay the shuffles.
    return (_PairedTile if is_paired else ByteTile)(code, rows, columns)
