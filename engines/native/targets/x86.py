"""AVX2 and AVX-512, each with and without VNNI."""

from collections.abc import Sequence

from engines.native.compiler.code import Code
from engines.native.compiler.values import VOID, Value
from engines.native.targets import x86_words
from engines.native.targets.target import Dot, Products, Target, Weights

_CPU = "x86-64-v3"
_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl")
_VNNI = (*_AVX512, "avx512vnni")
_SHUFFLES = {8: "llvm.x86.avx2.pshuf.b", 16: "llvm.x86.avx512.pshuf.b.512"}


class _VnniDot(Dot):
    def __init__(self, start: Value) -> None:
        self._sum = start

    def add(self, weights: Value, inputs: Value) -> None:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self._sum.lanes}"
        self._sum = weights.code.external(name, self._sum.raw.type, self._sum, weights, inputs)

    def total(self) -> Value:
        return self._sum


class _X86(Target):
    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        tables = Value(nibbles.code, nibbles.raw.type([*table] * (nibbles.lanes // len(table))))
        return nibbles.code.external(_SHUFFLES[self.lanes], nibbles.raw.type, tables, nibbles)

    def pause(self, code: Code) -> None:
        code.external("llvm.x86.sse2.pause", VOID)


class Avx(_X86):
    token_cost = 0.15
    largest_word = x86_words.LARGEST_WORD

    def dot(self, start: Value, run: int) -> Dot:
        return x86_words.WordDot(start, run)

    def products(self, weights: Weights) -> Products:
        if weights.largest_norm:
            return x86_words.BoundedNorms(self, weights)
        is_small = weights.largest_code < 16
        return Products(self, weights) if is_small else x86_words.BoundedPairs(self, weights)

    def tile_vectors(self, rows: int) -> int:
        return 4 if rows <= 2 or self.lanes == 16 else 2  # AVX-512 has twice the registers.


class Vnni(_X86):
    token_cost = 0.1

    def dot(self, start: Value, run: int) -> Dot:
        return _VnniDot(start)

    def tile_vectors(self, rows: int) -> int:
        return 4


TARGETS: tuple[Target, ...] = (
    # AMX is not used. It marks Sapphire Rapids and later.
    Vnni("AVX-512 VNNI, Xeon", _CPU, (*_VNNI, "amx-tile"), lanes=16, tile_rows=6, read_streams=4),
    Vnni("AVX-512 VNNI", _CPU, _VNNI, lanes=16, tile_rows=6),
    Vnni("AVX-VNNI", _CPU, (*_AVX2, "avxvnni"), lanes=8, tile_rows=3),
    Avx("AVX-512", _CPU, _AVX512, lanes=16, tile_rows=6),
    Avx("AVX2", _CPU, _AVX2, lanes=8, tile_rows=4),
)
