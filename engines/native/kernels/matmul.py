"""Quantised activations times weights of any format, a panel at a time.

A panel is read from start to end: its biases in fp32, and then its blocks.
"""

from dataclasses import dataclass
from typing import NamedTuple

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.values import F32, I8, Array, Value
from engines.native.formats.format import BLOCK, PANEL, WeightFormat
from engines.native.formats.unpacked import Unpacked
from engines.native.kernels.activations import InputLayout
from engines.native.kernels.panel_product import PanelProduct
from engines.native.kernels.prefetching import lead_bytes
from engines.native.targets.schedule import MOST_BAND_ROWS
from engines.native.targets.unit import DOTS, MatrixUnit

BIAS_BYTES = 4 * PANEL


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
    """With `adds`, it adds to what is in `out`. It takes up to MOST_BAND_ROWS rows.

    `remainders` are the inputs' second term, or 0. They meet each panel while it is in the cache.
    """

    PARAMETERS = {
        "activations": I8, "remainders": None, "rows": None, "weights": I8, "blocks": None,
        "panels": None, "out": F32, "out_stride": None, "adds": None,
    }  # fmt: skip

    weight_format: WeightFormat

    def emit(self, code: Code) -> None:
        given, arithmetic = code.integers, self.weight_format.arithmetic
        panel_bytes = self.weight_format.bytes_for(given["blocks"]) + BIAS_BYTES
        layout = InputLayout(arithmetic, code.target)
        unit = layout.unit
        takes_codes = code.target.products(arithmetic.codes).takes_codes
        unpacks = self.weight_format.scheme.bits < 8 or unit.packs or not takes_codes
        few = max(code.target.schedule.stored_rows, layout.rows_of(DOTS))
        rows, terms = given["rows"], given["remainders"].equals(0).select(code.value(1), 2)
        is_few = rows <= few
        with (
            unit.in_use(is_few.equals(0)),
            code.loop(0, given["panels"]) as index,
            code.loop(0, terms) as term,
        ):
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
            if unpacks or unit != DOTS:
                with code.when(is_few):
                    self._as_stored(own, panel_bytes, DOTS)
                with code.when(is_few.equals(0)):
                    if unpacks:
                        self._unpacked(own, unit)
                    else:
                        self._as_stored(own, panel_bytes, unit)
            else:
                self._as_stored(own, panel_bytes, DOTS)

    def _as_stored(self, own: _Pass, size: Value, unit: MatrixUnit) -> None:
        code, given = size.code, size.code.integers
        layout = InputLayout(self.weight_format.arithmetic, code.target)
        is_one_pass = given["rows"] <= layout.rows_of(unit)
        lead = is_one_pass.select(code.value(lead_bytes(code.target)), size)
        code.call(
            PanelProduct(self.weight_format, unit, is_streamed=True),
            activations=own.activations, inputs=given["blocks"] * BLOCK, rows=given["rows"],
            weights=own.panel + BIAS_BYTES, blocks=given["blocks"],
            start=own.start, start_stride=own.start_stride,
            out=own.out, out_stride=given["out_stride"], adds=own.adds,
            upcoming=own.panel + lead, upcoming_bytes=size,
        )  # fmt: skip

    def _unpacked(self, own: _Pass, unit: MatrixUnit) -> None:
        """Some blocks at a time. Sums go on where they stopped, and so have the same bits."""
        code, given, stored = own.panel.code, own.panel.code.integers, self.weight_format
        unpacked, schedule = Unpacked(stored.arithmetic, unit), code.target.schedule
        layout = InputLayout(stored.arithmetic, code.target)
        in_span = layout.span // BLOCK
        most = schedule.unpacked_blocks // in_span * in_span
        room = code.stack(I8, most * unpacked.block_bytes)
        sums = code.stack(F32, MOST_BAND_ROWS * PANEL)
        with code.loop(0, given["blocks"], most) as first:
            count = (given["blocks"] - first).minimum(most)
            with code.loop(0, count) as index, code.loop(0, PANEL, code.lanes) as output:
                source = stored.block(own.panel + BIAS_BYTES, first + index)
                unpacked.write(unpacked.block(room, index), stored, source, output)
            is_first, is_last = first.equals(0), given["blocks"].equals(first + count)
            code.call(
                PanelProduct(unpacked, unit, schedule.lines_a_turn),
                activations=own.activations + first // in_span * layout.span_bytes,
                inputs=given["blocks"] * BLOCK, rows=given["rows"], weights=room, blocks=count,
                start=is_first.select(own.start, sums.address),
                start_stride=is_first.select(own.start_stride, PANEL),
                out=is_last.select(own.out.address, sums.address),
                out_stride=is_last.select(given["out_stride"], PANEL),
                adds=is_last.select(own.adds, 0),
                upcoming=own.panel + (stored.bytes_for(first + count) + BIAS_BYTES),
                upcoming_bytes=stored.bytes_for(most) + BIAS_BYTES,
            )  # fmt: skip
