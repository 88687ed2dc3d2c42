"""Blocks of any format as bytes and floats, so that many rows pay for the unpacking once."""

from dataclasses import dataclass

from engines.native.compiler.values import F32, Array, Operand, Value
from engines.native.formats.format import (
    GROUP,
    GROUPS,
    PANEL,
    ROW_BYTES,
    Arithmetic,
    Block,
    BlockReader,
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

    def block(self, first: Array, index: Value) -> Block:
        codes = first + index * self.block_bytes
        return Block((codes + GROUPS * ROW_BYTES).of(F32), codes, index)

    def codes(self, block: Block, group: int, output: Operand) -> Value:
        return code_row(block, group, output)

    def scale(self, block: Block, part: int, output: Operand) -> Value:
        return block.header.vector(output + part * PANEL)

    def offset(self, block: Block, output: Operand) -> Value:
        return self.scale(block, self.of.parts, output)

    def write(self, own: Block, reader: BlockReader, source: Block, output: Operand) -> None:
        # All loads come before any store, so that LLVM shares those of one address.
        codes = [reader.codes(source, group, output) for group in range(GROUPS)]
        floats = [reader.scale(source, part, output) for part in range(self.of.parts)]
        floats += [reader.offset(source, output)] if self.of.has_offsets else []
        for group, vector in enumerate(codes):
            own.codes[output * GROUP + group * ROW_BYTES] = vector
        for field, vector in enumerate(floats):
            own.header[output + field * PANEL] = vector
