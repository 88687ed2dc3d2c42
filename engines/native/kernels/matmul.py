"""Quantised activations times weights of any format, a panel and a tile of rows at a time.

A panel is read from start to end: its biases in fp32, and then its blocks.
"""

from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I8, I32, Array, Value, Variable
from engines.native.formats.format import BLOCK, GROUP, PANEL, WeightFormat
from engines.native.kernels.activations import CORRECTION_AT, RECORD_BYTES, SCALE_AT
from engines.system.buffers import LINE

BIAS_BYTES = 4 * PANEL
_PREFETCH_BYTES = 8192
_VECTORS_IN_FLIGHT = 2


@dataclass(frozen=True)
class Matmul(Kernel):
    """With `adds`, it adds to what is in `out`."""

    PARAMETERS = {
        "activations": I8, "rows": None, "weights": I8, "blocks": None, "panels": None,
        "out": F32, "out_stride": None, "adds": None,
    }  # fmt: skip

    weight_format: WeightFormat

    def emit(self, code: Code) -> None:
        rows, blocks, stride = (code.integers[key] for key in ("rows", "blocks", "out_stride"))
        tile_rows, block_bytes = code.target.tile_rows, self.weight_format.block_bytes
        panel_bytes = blocks * block_bytes + BIAS_BYTES
        tiles = rows.ceil_div(tile_rows)
        # Each tile prefetches its share of the next panel, so that the memory never idles.
        lead = (tiles > 1).select(panel_bytes, _PREFETCH_BYTES)
        share = code.value(block_bytes // LINE).ceil_div(tiles) * LINE
        with code.loop(0, code.integers["panels"]) as panel, code.loop(0, tiles) as tile:
            weights = code.arrays["weights"] + panel * panel_bytes
            ahead = weights + lead + (tile * blocks * share).minimum(panel_bytes - blocks * share)
            first = tile * tile_rows
            activations = code.arrays["activations"] + first * blocks * RECORD_BYTES
            out = code.arrays["out"] + first * stride + panel * PANEL
            for count in code.for_each_count((rows - first).minimum(tile_rows), tile_rows):
                width = code.target.tile_vectors(count, self.weight_format.bits)
                for index, outputs in enumerate(_in_groups(range(0, PANEL, code.lanes), width)):
                    prefetch = None if index else (ahead, share)
                    self._tile(range(count), outputs, activations, weights, out, prefetch)

    def _tile(
        self,
        rows: range,
        outputs: range,
        activations: Array,
        panel: Array,
        out: Array,
        prefetch: tuple[Array, Value] | None,
    ) -> None:
        """Through all of the panel's blocks, for some of its outputs."""
        code = panel.code
        totals = {(r, o): Variable(panel.of(F32).vector(o)) for r, o in product(rows, outputs)}
        with code.loop(0, code.integers["blocks"]) as index:
            if prefetch:
                ahead, share = prefetch
                with code.loop(0, share, LINE) as line:
                    (ahead + (index * share + line)).prefetch()
            block = panel + (index * self.weight_format.block_bytes + BIAS_BYTES)
            tile = activations + index * (code.target.tile_rows * RECORD_BYTES)
            records = [tile + row * RECORD_BYTES for row in rows]
            for some in _in_groups(outputs, _VECTORS_IN_FLIGHT):
                for (row, output), dot in self._dots(records, block, some).items():
                    scale = self.weight_format.scales(block, output)
                    scale *= (records[row] + SCALE_AT).of(F32)[0]
                    total = totals[row, output]
                    total.value = fma(dot.cast("sitofp", F32), scale, total.value)
        for (row, output), total in totals.items():
            at = code.integers["out_stride"] * row + output
            with code.when(code.integers["adds"] > 0):
                total.value += out.vector(at)
            out[at] = total.value

    def _dots(
        self, records: list[Array], block: Array, outputs: range
    ) -> dict[tuple[int, int], Value]:
        """Of one block, in integers, by row and output."""
        target, lanes = block.code.target, block.code.lanes
        starts = [(record + CORRECTION_AT).of(I32)[0].broadcast(lanes) for record in records]
        dots = {
            (row, output): target.dot(start, self.weight_format.bits)
            for (row, start), output in product(enumerate(starts), outputs)
        }
        for group in range(BLOCK // GROUP):
            codes = {output: self.weight_format.codes(block, group, output) for output in outputs}
            for row, record in enumerate(records):
                inputs = record.of(I32)[group].broadcast(lanes).bitcast(I8, GROUP * lanes)
                for output in outputs:
                    dots[row, output].add(codes[output], inputs)
        return {place: dot.total() for place, dot in dots.items()}


def _in_groups(outputs: range, size: int) -> list[range]:
    return [outputs[at : at + size] for at in range(0, len(outputs), size)]
