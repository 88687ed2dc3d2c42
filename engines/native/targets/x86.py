"""AVX2 and AVX-512, each with and without VNNI."""

from collections.abc import Sequence

from llvmlite import ir

from engines.native.compiler.code import Code
from engines.native.compiler.values import I16, I32, VOID, Value, vector
from engines.native.targets.target import Dot, Target

_CPU = "x86-64-v3"
_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl")
# By lanes: multiply, and add neighbours.
_BYTE_PAIRS = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}
_SHUFFLES = {8: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.avx512.pshuf.b.512"}
_WORD_PAIRS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_LARGEST_WORD = 2**15 - 1


class _VnniDot(Dot):
    def __init__(self, start: Value) -> None:
        self._sum = start

    def add(self, weights: Value, inputs: Value) -> None:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self._sum.lanes}"
        self._sum = weights.code.external(name, self._sum.raw.type, self._sum, weights, inputs)

    def total(self) -> Value:
        return self._sum


def _in_order(sum_: Value) -> Value:
    """Through an empty instruction. LLVM would reorder the additions, and run out of registers."""
    signature = ir.FunctionType(sum_.raw.type, [sum_.raw.type])
    raw = sum_.code.builder.asm(signature, "", "=v,0", [sum_.raw], side_effect=True)
    return Value(sum_.code, raw)


class _WordDot(Dot):
    """Sums pairs of products in 16 bits, and widens them before they could overflow."""

    def __init__(self, start: Value, largest_pair: int) -> None:
        self._sum, self._capacity = start, _LARGEST_WORD // largest_pair
        self._words: Value | None = None
        self._count = 0

    def add(self, weights: Value, inputs: Value) -> None:
        lanes = self._sum.lanes
        pairs = weights.code.external(_BYTE_PAIRS[lanes], vector(I16, 2 * lanes), weights, inputs)
        self._words = pairs if self._words is None else self._words + pairs
        self._count += 1
        if self._count % self._capacity == 0:
            self._sum, self._words = _in_order(self.total()), None
        else:
            self._words = _in_order(self._words)

    def total(self) -> Value:
        if self._words is None:
            return self._sum
        code, lanes = self._sum.code, self._sum.lanes
        ones = code.constant(1, I16).broadcast(2 * lanes)
        return self._sum + code.external(_WORD_PAIRS[lanes], vector(I32, lanes), self._words, ones)


class _X86(Target):
    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        tables = Value(nibbles.code, nibbles.raw.type([*table] * (nibbles.lanes // len(table))))
        return nibbles.code.external(_SHUFFLES[self.lanes], nibbles.raw.type, tables, nibbles)

    def pause(self, code: Code) -> None:
        code.external("llvm.x86.sse2.pause", VOID)


class Avx(_X86):
    token_cost = 0.25
    largest_pair = _LARGEST_WORD

    def dot(self, start: Value, largest_pair: int) -> Dot:
        return _WordDot(start, largest_pair)

    def tile_vectors(self, rows: int) -> int:
        return 4 if rows <= 2 or self.lanes == 16 else 2  # AVX-512 has twice the registers.


class Vnni(_X86):
    token_cost = 0.1

    def dot(self, start: Value, largest_pair: int) -> Dot:
        return _VnniDot(start)

    def tile_vectors(self, rows: int) -> int:
        return 4


TARGETS: tuple[Target, ...] = (
    Vnni("AVX-512 VNNI", _CPU, (*_AVX512, "avx512vnni"), lanes=16, tile_rows=6),
    Vnni("AVX-VNNI", _CPU, (*_AVX2, "avxvnni"), lanes=8, tile_rows=3),
    Avx("AVX-512", _CPU, _AVX512, lanes=16, tile_rows=6),
    Avx("AVX2", _CPU, _AVX2, lanes=8, tile_rows=4),
)
