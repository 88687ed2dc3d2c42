"""Quantised activations times weights of any format, a panel at a time.

A panel is read from start to end: its biases in fp32, and then its blocks.
"""

from dataclasses import dataclass
from typing import NamedTuple

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import F32, I8, Array, Value
from engines.native.formats.format import PANEL, WeightFormat
from engines.native.formats.unpacked import Unpacked, UnpackedPairs
from engines.native.kernels.activations import record_bytes
from engines.native.kernels.panel_product import PairedProduct, PanelProduct
from engines.native.kernels.prefetching import lead_bytes
from engines.types import STEP_TOKENS

BIAS_BYTES = 4 * PANEL
_UNPACKED_BLOCKS = 16  # They stay in the first-level cache.


class _Pass(NamedTuple):
    """One term of the inputs times one panel: out = start + their product, plus out if it adds."""

    activations: Array
    panel: Array
    start: Value
    start_stride: Value
    out: Array
    adds: Value


@dataclass(frozen=True)
class Matmul(Kernel):
    """With `adds`, it adds to what is in `out`. It takes up to STEP_TOKENS rows.

    `remainders` are the inputs' second term, or 0. They meet each panel while it is in the cache.
    """

    PARAMETERS = {
        "activations": I8, "remainders": None, "rows": None, "weights": I8, "blocks": None,
        "panels": None, "out": F32, "out_stride": None, "adds": None,
    }  # fmt: skip

    weight_format: WeightFormat

    def emit(self, code: Code) -> None:
        given, tile_rows = code.integers, code.target.tile_rows
        panel_bytes = self.weight_format.bytes_for(given["blocks"]) + BIAS_BYTES
        takes_codes = code.target.products(self.weight_format.arithmetic.codes).takes_codes
        rows, terms = given["rows"], given["remainders"].equals(0).select(code.value(1), 2)
        with code.loop(0, given["panels"]) as index, code.loop(0, terms) as term:
            panel = code.arrays["weights"] + index * panel_bytes
            out, is_first = code.arrays["out"] + index * PANEL, term.equals(0)
            inputs = is_first.select(code.arrays["activations"].address, given["remainders"])
            own = _Pass(
                inputs.pointer(I8),
                panel,
                is_first.select(panel.address, out.address),
                is_first.select(code.value(0), given["out_stride"]),
                out,
                is_first.select(given["adds"], 0),
            )
            if self.weight_format.scheme.bits == 8 and takes_codes:
                lead = (rows > tile_rows).select(panel_bytes, lead_bytes(code.target))
                self._as_stored(own, panel_bytes, lead)
            else:
                with code.when(rows <= tile_rows):
                    self._as_stored(own, panel_bytes, code.value(lead_bytes(code.target)))
                with code.when(rows > tile_rows):
                    self._unpacked(own)

    def _as_stored(self, own: _Pass, size: Value, lead: Value) -> None:
        code, given = size.code, size.code.integers
        code.call(
            PanelProduct(self.weight_format, is_streamed=True),
            activations=own.activations, row_blocks=given["blocks"], rows=given["rows"],
            weights=own.panel + BIAS_BYTES, blocks=given["blocks"],
            start=own.start, start_stride=own.start_stride,
            out=own.out, out_stride=given["out_stride"], adds=own.adds,
            upcoming=own.panel + lead, upcoming_bytes=size,
        )  # fmt: skip

    def _unpacked(self, own: _Pass) -> None:
        """Some blocks at a time. Sums go on where they stopped, and so have the same bits."""
        code, given, stored = own.panel.code, own.panel.code.integers, self.weight_format
        pairs = UnpackedPairs(stored.arithmetic) if code.target.rows_together > 1 else None
        unpacked, lines = pairs or Unpacked(stored.arithmetic), code.target.lines_a_turn
        room = code.stack(I8, _UNPACKED_BLOCKS * unpacked.block_bytes)
        sums = code.stack(F32, STEP_TOKENS * PANEL)
        tile_bytes = code.target.tile_rows * record_bytes(stored.arithmetic)
        with code.loop(0, given["blocks"], _UNPACKED_BLOCKS) as first:
            count = (given["blocks"] - first).minimum(_UNPACKED_BLOCKS)
            with code.loop(0, count) as index, code.loop(0, PANEL, code.lanes) as output:
                source = stored.block(own.panel + BIAS_BYTES, first + index)
                unpacked.write(unpacked.block(room, index), stored, source, output)
            is_first, is_last = first.equals(0), given["blocks"].equals(first + count)
            code.call(
                PairedProduct(pairs, lines) if pairs else PanelProduct(unpacked, lines),
                activations=own.activations + first * tile_bytes,
                row_blocks=given["blocks"], rows=given["rows"], weights=room, blocks=count,
                start=is_first.select(own.start, sums.address),
                start_stride=is_first.select(own.start_stride, PANEL),
                out=is_last.select(own.out.address, sums.address),
                out_stride=is_last.select(given["out_stride"], PANEL),
                adds=is_last.select(own.adds, 0),
                upcoming=own.panel + (stored.bytes_for(first + count) + BIAS_BYTES),
                upcoming_bytes=stored.bytes_for(_UNPACKED_BLOCKS) + BIAS_BYTES,
            )  # fmt: skip
