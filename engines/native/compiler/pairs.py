"""The shuffles around a `Target.paired_dot`.

Two rows' vectors of four outputs become two others: both rows of the first two outputs, which
stands in the first row's place, and both rows of the last two.
"""

from collections.abc import Mapping
from typing import TypeAlias

from engines.native.compiler.values import I8, I32, Value

Place: TypeAlias = tuple[int, int]
"""A row, and the first of a vector's columns."""


def swapped(first: Value, second: Value) -> tuple[Value, Value]:
    """Their first halves, and their second halves. Doing so twice undoes it."""
    return first.shuffle([0, 1, 4, 5], second), first.shuffle([2, 3, 6, 7], second)


def swapped_rows(tile: Mapping[Place, Value]) -> dict[Place, Value]:
    """A last row with no neighbour pairs with itself."""
    return {
        (row + half, column): own
        for (row, column), first in tile.items()
        if row % 2 == 0
        for half, own in enumerate(swapped(first, tile.get((row + 1, column), first)))
    }


def by_output(first: Value, second: Value) -> list[Value]:
    """From two groups' bytes for four outputs, to both groups for each half of the outputs."""
    first, second = first.bitcast(I32, 4), second.bitcast(I32, 4)
    return [first.shuffle([n, n + 4, n + 1, n + 5], second).bitcast(I8, 16) for n in (0, 2)]
