"""Blocks of any format as bytes and floats, so that many rows pay for the unpacking once."""

from dataclasses import dataclass

from engines.native.compiler.pairs import by_output, swapped
from engines.native.compiler.values import F32, Array, Operand, Value
from engines.native.formats.format import (
    GROUP,
    GROUPS,
    PANEL,
    ROW_BYTES,
    Arithmetic,
    BlockReader,
    WeightBlock,
    code_row,
)


@dataclass(frozen=True)
class Unpacked(BlockReader):
    of: Arithmetic

    @property
    def arithmetic(self) -> Arithmetic:
        return self.of

    @property
    def block_bytes(self) -> int:
        return (GROUPS + self.of.parts + self.of.has_offsets) * ROW_BYTES

    def block(self, first: Array, index: Value) -> WeightBlock:
        codes = first + index * self.block_bytes
        return WeightBlock((codes + GROUPS * ROW_BYTES).of(F32), codes, index)

    def codes(self, block: WeightBlock, group: int, output: Operand) -> Value:
        return code_row(block, group, output)

    def scale(self, block: WeightBlock, part: int, output: Operand) -> Value:
        return block.header.vector(output + part * PANEL)

    def offset(self, block: WeightBlock, output: Operand) -> Value:
        return self.scale(block, self.of.parts, output)

    def write(
        self, own: WeightBlock, reader: BlockReader, source: WeightBlock, output: Operand
    ) -> None:
        # All loads come before any store, so that LLVM shares those of one address.
        codes = [reader.codes(source, group, output) for group in range(GROUPS)]
        floats = [reader.scale(source, part, output) for part in range(self.of.parts)]
        floats += [reader.offset(source, output)] if self.of.has_offsets else []
        self._store(own, output, codes, floats)

    def _store(
        self, own: WeightBlock, output: Operand, codes: list[Value], floats: list[Value]
    ) -> None:
        for group, vector in enumerate(codes):
            own.codes[output * GROUP + group * ROW_BYTES] = vector
        for field, vector in enumerate(floats):
            own.header[output + field * PANEL] = vector


class UnpackedPairs(Unpacked):
    """For products of two rows at once. A vector has two outputs: see `pairs`.

    Where two groups were, the first half of the outputs have both, and then the second. Each scale
    and offset is there for both rows.
    """

    @property
    def block_bytes(self) -> int:
        return (GROUPS + 2 * (self.of.parts + self.of.has_offsets)) * ROW_BYTES

    def floats(self, block: WeightBlock, field: int, output: Operand, half: int) -> Value:
        """The parts' scales, and then the offsets."""
        return block.header.vector(output + (2 * field + half) * PANEL)

    def _store(
        self, own: WeightBlock, output: Operand, codes: list[Value], floats: list[Value]
    ) -> None:
        codes = [half for n in range(0, GROUPS, 2) for half in by_output(*codes[n : n + 2])]
        super()._store(own, output, codes, [half for f in floats for half in swapped(f, f)])
