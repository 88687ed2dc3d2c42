"""AVX2 and AVX-512, each with and without VNNI."""

from collections.abc import Sequence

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


class _VnniDot(Dot):
    def __init__(self, start: Value) -> None:
        self._sum = start

    def add(self, weights: Value, inputs: Value) -> None:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self._sum.lanes}"
        self._sum = weights.code.external(name, self._sum.raw.type, self._sum, weights, inputs)

    def total(self) -> Value:
        return self._sum


class _NibbleDot(Dot):
    """Sums in 16 bits, which whole bytes would overflow at once. Nibbles fit: 16 * 15 * 127."""

    def __init__(self, start: Value, weight_bits: int) -> None:
        self._start = start
        zero = start.code.constant(0, I16).broadcast(2 * start.lanes)
        self._sums = [zero] if weight_bits <= 4 else [zero, zero]

    def add(self, weights: Value, inputs: Value) -> None:
        nibbles = [weights] if len(self._sums) == 1 else [weights & 15, weights >> 4]
        name = _BYTE_PAIRS[self._start.lanes]
        self._sums = [
            # It never saturates. LLVM would reorder plain additions, and run out of registers.
            total.intrinsic("sadd.sat", total.code.external(name, total.raw.type, nibble, inputs))
            for total, nibble in zip(self._sums, nibbles, strict=True)
        ]

    def total(self) -> Value:
        total, code, lanes = self._start, self._start.code, self._start.lanes
        for place, words in enumerate(self._sums):
            factors = code.constant(16**place, I16).broadcast(2 * lanes)
            total += code.external(_WORD_PAIRS[lanes], vector(I32, lanes), words, factors)
        return total


class Avx(Target):
    token_cost = 0.25

    def dot(self, start: Value, weight_bits: int) -> Dot:
        return _NibbleDot(start, weight_bits)

    def tile_vectors(self, rows: int, weight_bits: int) -> int:
        return 2 if weight_bits <= 4 or 2 * rows <= self.tile_rows else 1

    def look_up(self, table: Sequence[int], nibbles: Value) -> Value:
        tables = Value(nibbles.code, nibbles.raw.type([*table] * (nibbles.lanes // len(table))))
        return nibbles.code.external(_SHUFFLES[self.lanes], nibbles.raw.type, tables, nibbles)

    def pause(self, code: Code) -> None:
        code.external("llvm.x86.sse2.pause", VOID)


class Vnni(Avx):
    token_cost = 0.1

    def dot(self, start: Value, weight_bits: int) -> Dot:
        return _VnniDot(start)

    def tile_vectors(self, rows: int, weight_bits: int) -> int:
        return 4


TARGETS = (
    Vnni("AVX-512 VNNI", _CPU, (*_AVX512, "avx512vnni"), lanes=16, tile_rows=6),
    Vnni("AVX-VNNI", _CPU, (*_AVX2, "avxvnni"), lanes=8, tile_rows=3),
    Avx("AVX-512", _CPU, _AVX512, lanes=16, tile_rows=6),
    Avx("AVX2", _CPU, _AVX2, lanes=8, tile_rows=4),
)
