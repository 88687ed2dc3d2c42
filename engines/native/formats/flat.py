"""Headers with one scale for their span."""

from typing import Any

from numpy.typing import NDArray

from engines.native.compiler.values import F32, Operand, Value
from engines.native.formats.format import PANEL, Block, WeightFormat
from engines.weights.blocks import Blocks


class Flat(WeightFormat):
    """A float scale, and maybe a float offset."""

    @property
    def header_bytes(self) -> int:
        return self.float_bytes * (2 if self.scheme.offsets else 1)

    def header(self, blocks: Blocks) -> list[NDArray[Any]]:
        return [blocks.scales] if blocks.offsets is None else [blocks.scales, blocks.offsets]

    def scale(self, block: Block, part: int, output: Operand) -> Value:
        return self.floats(block, 0, output)

    def offset(self, block: Block, output: Operand) -> Value:
        return self.floats(block, 1, output)


class ZeroPoints(Flat):
    """A float scale, and a byte with the code that stands for zero."""

    @property
    def header_bytes(self) -> int:
        return self.float_bytes + PANEL

    def header(self, blocks: Blocks) -> list[NDArray[Any]]:
        assert blocks.sub_offsets is not None
        return [blocks.scales, blocks.sub_offsets]

    def offset(self, block: Block, output: Operand) -> Value:
        zero_points = block.header.vector(output + self.float_bytes).cast("uitofp", F32)
        return self.scale(block, 0, output) * zero_points * -1
