"""Rows of 8-bit activations times a matrix, a panel and a tile of rows at a time."""

from typing import Any

from engines.native.code import F32, I8, I16, I32, Array, Code, Value, Variable, vector
from engines.native.cpu import InstructionSet
from engines.native.kernels.activations import CORRECTION_AT, RECORD_BYTES, SCALE_AT
from engines.native.kernels.arithmetic import multiply_add
from engines.native.layout import BIAS_BYTES, BLOCK, LINE, PANEL, block_bytes

_PREFETCH_BYTES = 8192
# By lanes: multiply, and add neighbours.
_BYTE_PAIRS = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}
_WORD_PAIRS = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
_PARAMETERS = {
    "packed": I8, "rows": None, "weights": I8, "blocks": None, "panels": None,
    "out": F32, "out_stride": None, "adds": None,
}  # fmt: skip


def write_product(module: Any, isa: InstructionSet, bits: int) -> str:
    """Returns the function's name. With `adds`, it adds to what is in `out`."""
    if (name := f"product{bits}") in module.globals:
        return name
    code = Code(module, name, _PARAMETERS, isa.lanes)
    rows, blocks, stride = (code.integers[key] for key in ("rows", "blocks", "out_stride"))
    panel_bytes = blocks * block_bytes(bits) + BIAS_BYTES
    tiles = (rows + (isa.tile_rows - 1)) // isa.tile_rows
    # Each tile fetches its share of the next panel, so that the memory never idles.
    lead = (tiles > 1).choose(panel_bytes, _PREFETCH_BYTES)
    share = (tiles + (block_bytes(bits) // LINE - 1)) // tiles * LINE
    with code.loop(0, code.integers["panels"]) as panel, code.loop(0, tiles) as tile:
        weights = code.arrays["weights"] + panel * panel_bytes
        ahead = weights + lead + (tile * blocks * share).at_most(panel_bytes - blocks * share)
        first = tile * isa.tile_rows
        packed = code.arrays["packed"] + first * blocks * RECORD_BYTES
        out = code.arrays["out"] + first * stride + panel * PANEL
        for count in code.for_each_count((rows - first).at_most(isa.tile_rows), isa.tile_rows):
            _Tile(code, isa, bits, count).write(packed, weights, out, ahead, share)
    code.end()
    return name


def _in_groups(columns: range, size: int) -> list[range]:
    return [columns[at : at + size] for at in range(0, len(columns), size)]


class _Tile:
    def __init__(self, code: Code, isa: InstructionSet, bits: int, rows: int) -> None:
        self._code, self._isa, self._bits, self._rows = code, isa, bits, range(rows)
        self._columns = range(0, PANEL, isa.lanes)

    def write(self, packed: Array, panel: Array, out: Array, ahead: Array, share: Value) -> None:
        # Without a dot instruction the sums take more registers, so a sweep has fewer columns.
        is_wide = self._bits == 4 or 2 * len(self._rows) <= self._isa.tile_rows
        width = len(self._columns) if self._isa.has_dot else 1 + is_wide
        for index, columns in enumerate(_in_groups(self._columns, width)):
            self._sweep(columns, packed, panel, out, None if index else (ahead, share))

    def _sweep(
        self,
        swept: range,
        packed: Array,
        panel: Array,
        out: Array,
        fetch: tuple[Array, Value] | None,
    ) -> None:
        """Through all of the panel's blocks, for some of its columns."""
        code, size = self._code, block_bytes(self._bits)
        places = [(row, column) for row in self._rows for column in swept]
        totals = {(row, column): Variable(panel.of(F32).vector(column)) for row, column in places}
        with code.loop(0, code.integers["blocks"]) as block:
            if fetch:
                ahead, share = fetch
                with code.loop(0, share, LINE) as line:
                    (ahead + (block * share + line)).prefetch()
            weights = panel + (block * size + BIAS_BYTES)
            tile = packed + block * (self._isa.tile_rows * RECORD_BYTES)
            records = [tile + row * RECORD_BYTES for row in self._rows]
            scales = (weights + (size - 2 * PANEL)).of(I16)
            for columns in _in_groups(swept, 2):
                for (row, column), whole in self._sums(records, weights, columns).items():
                    scale = (scales.vector(column).cast("zext", I32) << 16).cast("bitcast", F32)
                    scale *= (records[row] + SCALE_AT).of(F32)[0]
                    total = totals[row, column]
                    total.value = multiply_add(whole.cast("sitofp", F32), scale, total.value)
        for (row, column), total in totals.items():
            at = code.integers["out_stride"] * row + column
            with code.when(code.integers["adds"] > 0):
                total.value += out.vector(at)
            out[at] = total.value

    def _sums(
        self, records: list[Array], weights: Array, columns: range
    ) -> dict[tuple[int, int], Value]:
        """Of one block, in integers, by row and column."""
        lanes, has_dot = self._isa.lanes, self._isa.has_dot
        starts = [(record + CORRECTION_AT).of(I32)[0].spread(lanes) for record in records]
        nothing = self._code.constant(0, I16).spread(2 * lanes)
        sums: dict[tuple[int, int, int], Value] = {}
        for group in range(BLOCK // 4):
            digits = {column: self._digits(weights, group, column) for column in columns}
            for row in self._rows:
                inputs = records[row].of(I32)[group].spread(lanes).bits_as(I8, 4 * lanes)
                for column in columns:
                    for worth, digit in digits[column].items():
                        so_far = sums.get((row, column, worth), starts[row] if has_dot else nothing)
                        sums[row, column, worth] = self._add_products(so_far, digit, inputs)
        wholes: dict[tuple[int, int], Value] = {}
        for (row, column, worth), total in sums.items():
            if not has_dot:
                total = wholes.get((row, column), starts[row]) + self._widened(total, worth)
            wholes[row, column] = total
        return wholes

    def _digits(self, weights: Array, group: int, column: int) -> dict[int, Value]:
        """A group's codes, by what they are worth.

        Without a dot instruction, products are summed in 16 bits. A whole byte's would overflow
        that at once, and a half byte's just fit for a block: 16 * 15 * 127 is 30,480.
        """
        stored = weights.vector(4 * (group * self._bits // 8 * PANEL + column), 4 * self._isa.lanes)
        if self._bits == 4:
            return {1: (stored >> 4 * (group % 2)) & 15}
        return {1: stored} if self._isa.has_dot else {1: stored & 15, 16: stored >> 4}

    def _add_products(self, total: Value, codes: Value, inputs: Value) -> Value:
        if self._isa.has_dot:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * self._isa.lanes}"
            return self._code.call(name, total.raw.type, total, codes, inputs)
        pairs = self._code.call(_BYTE_PAIRS[self._isa.lanes], total.raw.type, codes, inputs)
        # It never saturates. LLVM would reorder plain additions, and run out of registers.
        return total.intrinsic("sadd.sat", pairs)

    def _widened(self, total: Value, worth: int) -> Value:
        lanes = self._isa.lanes
        factors = self._code.constant(worth, I16).spread(2 * lanes)
        return self._code.call(_WORD_PAIRS[lanes], vector(I32, lanes), total, factors)
