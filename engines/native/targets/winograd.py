"""Winograd's inner product, which trades half the multiplications for additions:

a0 * w0 + a1 * w1 = (a0 + w1) * (a1 + w0) - a0 * a1 - w0 * w1

The last two terms belong to one row and to one column, and are worked out once. It pays on a core
whose adders idle beside its multipliers, for weights of so few bits that the sums fit in a byte.
It gains little while another thread shares the core.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

from engines.native.compiler.math import ROUNDER, ROUNDER_BITS
from engines.native.compiler.values import F32, I8, I32, Value
from engines.native.targets.target import LARGEST_INPUT, Products, Weights
from engines.native.targets.unit import MatrixUnit, Operands, Place

_LARGEST_CODE = 62  # That of IQ3_XXS. Q6_K is chosen for accuracy, and keeps its inputs whole.
_GROUP, _GROUPS = 4, 8


def _room(products: Products) -> int:
    """The largest input."""
    return (255 - products.weights.largest_code) // 2


class _NarrowInputs(Products):
    """With any weight added, they stay within a byte."""

    def largest_input(self, block: list[Value]) -> Value:
        return super().largest_input(block) * (LARGEST_INPUT / _room(self))


@dataclass(frozen=True)
class Winograd(MatrixUnit):
    """1 row by a vector of columns by 8 inputs. The first factor is unsigned, the second signed.

    A sum starts from the bits of a float, so one subtraction converts and corrects it.
    """

    packs = corrects = True

    def takes(self, weights: Weights, span: int) -> bool:
        return weights.largest_code <= _LARGEST_CODE and span == _GROUP * _GROUPS

    def products(self, plain: Products) -> Products:
        return _NarrowInputs(plain.target, plain.weights)

    def packed(self, codes: list[Value], products: Products, parts: int) -> list[Value]:
        code, room, starts = codes[0].code, _room(products), []
        shifted = [own + (room if group % 2 else room - 128) for group, own in enumerate(codes)]
        for part in range(parts):
            dot = code.target.dot(code.constant(0, I32).broadcast(code.lanes), 0)
            for group in range(part * _GROUPS // parts, (part + 1) * _GROUPS // parts, 2):
                dot.add(shifted[group + 1], shifted[group])
            start = code.constant(ROUNDER_BITS, I32) - dot.total()
            starts.append(start.bitcast(I8, _GROUP * code.lanes))
        return shifted + starts

    def row_correction(self, codes: list[Value], products: Products) -> Value:
        lanes, room, terms = range(codes[0].lanes), _room(products), []
        for own in codes:
            first = own.shuffle([lane for lane in lanes if not lane & _GROUP])
            second = own.shuffle([lane for lane in lanes if lane & _GROUP])
            zero_point = (first + second) * products.weights.zero_point
            terms.append(first * (second + (room - 128)) + second * room + zero_point)
        return reduce(Value.__add__, terms).sum().cast("sitofp", F32) + ROUNDER

    def multiply(self, operands: Operands) -> dict[Place, Value]:
        code, rows, columns = operands.code, operands.rows, operands.columns
        starts = {at: operands.weights(0, _GROUPS + operands.part, at) for at in columns}
        dots = {
            (row, at): code.target.dot(starts[at].bitcast(I32, code.lanes), 0)
            for row, at in product(range(len(rows)), columns)
        }
        operands.prefetch(0)
        for group in operands.groups[::2]:
            weights = {at: [operands.weights(0, group + n, at) for n in (0, 1)] for at in columns}
            for row, own in enumerate(rows):
                first, second = own.broadcast(0, group), own.broadcast(0, group + 1)
                for at in columns:
                    dots[row, at].add(first + weights[at][1], second + weights[at][0])
        return {
            (row, at): dot.total().cast("bitcast", F32) - rows[row].correction(operands.part)
            for (row, at), dot in dots.items()
        }
