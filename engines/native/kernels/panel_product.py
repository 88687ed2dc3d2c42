"""A matmul's inner loops: all rows, a tile at a time, times some blocks of one panel."""

from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.pairs import Place, swapped_rows
from engines.native.compiler.values import F32, I8, I32, Array, Value, Variable
from engines.native.formats.format import GROUP, PANEL, BlockReader, WeightBlock
from engines.native.formats.unpacked import UnpackedPairs
from engines.native.kernels.activations import InputBlock, record_bytes
from engines.native.kernels.prefetching import in_streams
from engines.native.targets.target import Dot
from engines.system.buffers import LINE

_VECTORS_IN_FLIGHT = 2


@dataclass(frozen=True)
class PanelProduct(Kernel):
    """out = start + activations @ weights, plus `out` if it `adds`.

    Each block of each tile prefetches its share of `upcoming`, so that the memory never idles.
    """

    PARAMETERS = {
        "activations": I8, "row_blocks": None, "rows": None, "weights": I8, "blocks": None,
        "start": F32, "start_stride": None, "out": F32, "out_stride": None, "adds": None,
        "upcoming": I8, "upcoming_bytes": None,
    }  # fmt: skip

    reader: BlockReader
    lines_a_turn: int = 0
    """If they suffice: each turn of each pass over the blocks prefetches these, with no loop."""
    is_streamed: bool = False
    """Whether `upcoming` is far enough ahead to be fetched out of order."""

    def emit(self, code: Code) -> None:
        given, tile_rows = code.integers, code.target.tile_rows
        visits = given["rows"].ceil_div(tile_rows) * given["blocks"]
        share = given["upcoming_bytes"].ceil_div(visits.maximum(1))
        with code.loop(0, given["rows"], tile_rows) as first:
            upcoming = code.arrays["upcoming"] + first // tile_rows * given["blocks"] * share
            for count in code.for_each_count((given["rows"] - first).minimum(tile_rows), tile_rows):
                width = min(PANEL, code.target.tile_vectors(count) * code.lanes)
                with code.loop(0, PANEL, width) as output:
                    if self.lines_a_turn:
                        own_share = share.ceil_div(PANEL // width)
                        own = upcoming + output // width * given["blocks"] * own_share
                    else:
                        own, own_share = upcoming, output.equals(0).select(share, 0)
                    self._tile(first, range(count), output, width, own, own_share)

    def _tile(
        self, first: Value, rows: range, output: Value, width: int, upcoming: Array, share: Value
    ) -> None:
        code, size = first.code, record_bytes(self.reader.arithmetic)

        def place(name: str, row: int) -> Array:
            return code.arrays[name] + ((first + row) * code.integers[f"{name}_stride"] + output)

        activations = code.arrays["activations"] + first * code.integers["row_blocks"] * size
        columns = range(0, width, code.lanes)
        starts = {(row, at): place("start", row).vector(at) for row, at in product(rows, columns)}
        totals = {own: Variable(start) for own, start in self._arranged(starts).items()}
        with code.loop(0, code.integers["blocks"]) as index:
            self._prefetch(upcoming + index * share, share)
            block = self.reader.block(code.arrays["weights"], index)
            tile = activations + index * (code.target.tile_rows * size)
            records = [InputBlock(tile, row, self.reader.arithmetic) for row in rows]
            for some in range(0, len(columns), _VECTORS_IN_FLIGHT):
                outputs = {at: output + at for at in columns[some : some + _VECTORS_IN_FLIGHT]}
                self._add_block(totals, records, block, outputs)
        results = self._arranged({own: total.value for own, total in totals.items()})
        for row, at in starts:
            result = Variable(results[row, at])
            with code.when(code.integers["adds"] > 0):
                result.value += place("out", row).vector(at)
            place("out", row)[at] = result.value

    def _prefetch(self, first: Array, size: Value) -> None:
        for line in range(self.lines_a_turn):
            (first + line * LINE).prefetch()
        if not self.lines_a_turn:
            with first.code.loop(0, size, LINE) as at:
                (in_streams(first + at) if self.is_streamed else first + at).prefetch()

    def _arranged(self, tile: dict[Place, Value]) -> dict[Place, Value]:
        """From rows of outputs to the order of the sums, and back."""
        return tile

    def _add_block(
        self,
        totals: dict[Place, Variable],
        records: list[InputBlock[int]],
        block: WeightBlock,
        outputs: dict[int, Value],
    ) -> None:
        reader = self.reader
        for part in range(reader.arithmetic.parts):
            for (row, at), dot in self._dots(records, block, part, outputs).items():
                scale = reader.scale(block, part, outputs[at]) * records[row].scale[0]
                total = fma(dot.floats(), scale, totals[row, at].value)
                if reader.arithmetic.has_offsets:
                    inputs = records[row].sum(part).of(F32)[0]
                    total = fma(reader.offset(block, outputs[at]), inputs, total)
                totals[row, at].value = total

    def _dots(
        self,
        records: list[InputBlock[int]],
        block: WeightBlock,
        part: int,
        outputs: dict[int, Value],
    ) -> dict[Place, Dot]:
        code, arithmetic = block.codes.code, self.reader.arithmetic
        starts = [
            r.sum(part)[0] if arithmetic.codes.zero_point else code.constant(0, I32)
            for r in records
        ]
        products = code.target.products(arithmetic.codes)
        dots = {
            (row, at): products.dot(start.broadcast(code.lanes))
            for (row, start), at in product(enumerate(starts), outputs)
        }
        for group in arithmetic.groups_of(part):
            codes = {at: self.reader.codes(block, group, output) for at, output in outputs.items()}
            for row, inputs in enumerate(record.inputs(group) for record in records):
                for at in outputs:
                    dots[row, at].add(codes[at], inputs)
        return dots


@dataclass(frozen=True)
class PairedProduct(PanelProduct):
    """For a target that multiplies two rows at once. The bits are the same.

    Beside a last row with no neighbour lies whatever was there, and its sums are dropped.
    """

    reader: UnpackedPairs

    def _arranged(self, tile: dict[Place, Value]) -> dict[Place, Value]:
        return swapped_rows(tile)

    def _add_block(
        self,
        totals: dict[Place, Variable],
        records: list[InputBlock[int]],
        block: WeightBlock,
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
