"""NEON with `sdot`, and with `smmla` too. There are 32 registers of 128 bits."""

from collections.abc import Sequence

from engines.native.compiler.code import Code
from engines.native.compiler.values import F32, I8, I32, VOID, Array, Value, vector
from engines.native.targets.target import (
    LARGEST_INPUT,
    Dot,
    Products,
    SignedProducts,
    Target,
    Weights,
)

_CPU = "neoverse-n1"  # For the generic one, LLVM hoists loads until it runs out of registers.
_DOT = ("neon", "lse", "dotprod")
_LANES = 4
# A block's sum is within ±2 ** 22. On top of these bits, it is the float that much above this one.
_ORIGIN, _ORIGIN_BITS = 1.5 * 2**23, 0x4B400000
_FULL_BARRIER = 15


class _Dot(Dot):
    def __init__(self, start: Value, instruction: str) -> None:
        self._sum, self._instruction = start, instruction

    def add(self, weights: Value, inputs: Value) -> None:
        # Of `smmla`, the first gives the rows. Of `sdot`, the second may be one lane's.
        operands = (inputs, weights) if self._instruction == "smmla" else (weights, inputs)
        name = f"llvm.aarch64.neon.{self._instruction}.v4i32.v16i8"
        self._sum = weights.code.external(name, self._sum.raw.type, self._sum, *operands)

    def total(self) -> Value:
        return self._sum


class _BlockDot(_Dot):
    """Spares the vector pipes: a load starts it, and a subtraction is cheaper than a conversion."""

    def __init__(self, code: Code, instruction: str) -> None:
        origin = code.in_memory(vector(I32, _LANES)([_ORIGIN_BITS] * _LANES))
        super().__init__(origin.volatile_load(0), instruction)

    def total(self) -> Value:
        return self._sum - _ORIGIN_BITS

    def floats(self) -> Value:
        return self._sum.cast("bitcast", F32) - _ORIGIN


class _Products(SignedProducts):
    def dot(self, start: Value) -> Dot:
        return _BlockDot(start.code, "sdot")


class Neon(Target):
    token_cost = 0.2
    largest_code = LARGEST_INPUT
    lines_a_turn = 2

    def dot(self, start: Value, run: int) -> Dot:
        return _Dot(start, "sdot")

    def products(self, weights: Weights) -> Products:
        return _Products(self, weights)

    def broadcast(self, words: Array, index: int) -> Value:
        """`sdot` picks a lane by itself, so one load serves four."""
        lane = index % _LANES
        return words.vector(index - lane).shuffle([lane] * _LANES).bitcast(I8, 4 * _LANES)

    def tile_vectors(self, rows: int) -> int:
        return 4 if rows <= 1 else 2

    @property
    def wide_rows(self) -> int:
        return self.tile_rows

    def float_vectors(self, rows: int) -> int:
        return 8 if rows <= 2 else 4

    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        own = Value(nibbles.code, nibbles.raw.type(list(table)))
        return nibbles.code.external("llvm.aarch64.neon.tbl1.v16i8", nibbles.raw.type, own, nibbles)

    def pause(self, code: Code) -> None:
        """Most cores take `yield` for no instruction at all."""
        code.external("llvm.aarch64.isb", VOID, code.constant(_FULL_BARRIER, I32))


class NeonMatrix(Neon):
    token_cost = 0.15
    rows_together = 2

    def paired_dot(self, start: Value | None, code: Code) -> Dot:
        return _BlockDot(code, "smmla") if start is None else _Dot(start, "smmla")


TARGETS: tuple[Target, ...] = (
    NeonMatrix("NEON smmla", _CPU, (*_DOT, "i8mm"), _LANES, tile_rows=4),
    Neon("NEON sdot", _CPU, _DOT, _LANES, tile_rows=4),
)
