"""A matmul's inner loops, for a target that multiplies two rows at once. The bits are the same."""

from dataclasses import dataclass
from itertools import product

from engines.native.compiler.math import fma
from engines.native.compiler.pairs import Place, swapped_rows
from engines.native.compiler.values import F32, I8, Array, Value, Variable
from engines.native.formats.format import GROUP, Block
from engines.native.formats.unpacked import UnpackedPairs
from engines.native.kernels.activations import InputBlock
from engines.native.kernels.panel_product import PanelProduct


@dataclass(frozen=True)
class PairedProduct(PanelProduct):
    """Beside a last row with no neighbour lies whatever was there, and its sums are dropped."""

    reader: UnpackedPairs

    def _arranged(self, tile: dict[Place, Value]) -> dict[Place, Value]:
        return swapped_rows(tile)

    def _add_block(
        self,
        totals: dict[Place, Variable],
        records: list[InputBlock[int]],
        block: Block,
        outputs: dict[int, Value],
    ) -> None:
        code, reader, arithmetic = block.codes.code, self.reader, self.reader.arithmetic
        places = list(product(range(0, len(records), 2), outputs, range(2)))
        for part in range(arithmetic.parts):
            dots = {place: code.target.paired_dot(None, code) for place in places}
            for group in arithmetic.groups_of(part)[::2]:
                for (row, at, half), dot in dots.items():
                    inputs = records[row].word(group).of(I8).vector(0, GROUP * code.lanes)
                    dot.add(reader.codes(block, group + half, outputs[at]), inputs)
            for (row, at, half), dot in dots.items():
                scale = reader.floats(block, part, outputs[at], half) * _by_row(records[row].scale)
                total = fma(dot.floats(), scale, totals[row + half, at].value)
                if arithmetic.has_offsets:
                    offsets = reader.floats(block, arithmetic.parts, outputs[at], half)
                    total = fma(offsets, _by_row(records[row].sum(part)), total)
                totals[row + half, at].value = total


def _by_row(pair: Array) -> Value:
    return pair.of(F32).vector(0, 2).shuffle([0, 0, 1, 1])
