"""Rows of 8-bit activations times a matrix, a panel and a tile of rows at a time."""

from typing import Any

from engines.native.code import F32, I8, I16, I32, Array, Code, Value, Variable, vector
from engines.native.cpu import InstructionSet
from engines.native.kernels.activations import CORRECTION_AT, RECORD_BYTES, SCALE_AT
from engines.native.kernels.arithmetic import multiply_add
from engines.native.layout import BIAS_BYTES, BLOCK, LINE, PANEL, block_bytes

_PREFETCH_BYTES = 8192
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


class _Tile:
    def __init__(self, code: Code, isa: InstructionSet, bits: int, rows: int) -> None:
        self._code, self._isa, self._bits, self._rows = code, isa, bits, range(rows)
        self._columns = range(0, PANEL, isa.lanes)

    def write(self, packed: Array, panel: Array, out: Array, ahead: Array, share: Value) -> None:
        code, size = self._code, block_bytes(self._bits)
        places = [(row, column) for row in self._rows for column in self._columns]
        totals = {(row, column): Variable(panel.of(F32).vector(column)) for row, column in places}
        with code.loop(0, code.integers["blocks"]) as block:
            with code.loop(0, share, LINE) as line:
                (ahead + (block * share + line)).prefetch()
            weights = panel + (block * size + BIAS_BYTES)
            tile = packed + block * (self._isa.tile_rows * RECORD_BYTES)
            records = [tile + row * RECORD_BYTES for row in self._rows]
            scales = (weights + (size - 2 * PANEL)).of(I16)
            for pair in zip(self._columns[::2], self._columns[1::2], strict=True):
                for (row, column), whole in self._sums(records, weights, pair).items():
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
        self, records: list[Array], weights: Array, columns: tuple[int, int]
    ) -> dict[tuple[int, int], Value]:
        """Of one block, in integers, by row and column."""
        lanes = self._isa.lanes
        sums = {
            (row, column): self._correction(records[row]).spread(lanes)
            for row in self._rows
            for column in columns
        }
        for group in range(BLOCK // 4):
            codes = {column: self._codes(weights, group, column) for column in columns}
            for row in self._rows:
                inputs = records[row].of(I32)[group].spread(lanes).bits_as(I8, 4 * lanes)
                for column in columns:
                    sums[row, column] = self._dot(sums[row, column], codes[column], inputs)
        return sums

    def _codes(self, weights: Array, group: int, column: int) -> Value:
        stored = weights.vector(4 * (group * self._bits // 8 * PANEL + column), 4 * self._isa.lanes)
        return stored if self._bits == 8 else (stored >> 4 * (group % 2)) & 15

    @property
    def _moves_signs(self) -> bool:
        """Without a dot instruction, two products of an unsigned byte can overflow 16 bits."""
        return self._bits == 8 and not self._isa.has_dot

    def _correction(self, record: Array) -> Value:
        stored = (record + CORRECTION_AT).of(I32)[0]
        return stored * 0 if self._moves_signs else stored

    def _dot(self, total: Value, codes: Value, inputs: Value) -> Value:
        code, lanes = self._code, self._isa.lanes
        if self._isa.has_dot:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
            return code.call(name, total.raw.type, total, codes, inputs)
        if self._moves_signs:
            signed = codes ^ -128
            inputs = code.call("llvm.x86.avx2.psign.b", inputs.raw.type, inputs, signed)
            codes = (signed < 0).choose(signed * -1, signed)
        pairs = code.call("llvm.x86.avx2.pmadd.ub.sw", vector(I16, 2 * lanes), codes, inputs)
        ones = code.constant(1, I16).spread(2 * lanes)
        return total + code.call("llvm.x86.avx2.pmadd.wd", total.raw.type, pairs, ones)
