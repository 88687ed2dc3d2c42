"""Intel's AMX: eight registers of 16 rows by 64 bytes, and an instruction that multiplies two."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from engines.native.compiler.code import Code
from engines.native.compiler.values import F32, I8, I32, VOID, Array, Operand, Value, vector
from engines.native.targets.target import Weights
from engines.native.targets.unit import MatrixUnit, Operands, Place

ROWS, DEPTH = 16, 64
_COLUMNS, _REGISTERS, _PALETTE = 16, 8, 1
_CONFIG = struct.pack("<B15x8H16x8B8x", _PALETTE, *[DEPTH] * _REGISTERS, *[ROWS] * _REGISTERS)
_SUMS = (0, 1)
# Inputs, and weights for each of the sums. Registers are not renamed, so two sets take turns.
_OPERANDS = ((2, 3, 4), (5, 6, 7))
_LARGEST_BYTE = 255
_BLOCKS = 2  # In `DEPTH`.
_WIDTH = len(_SUMS) * _COLUMNS


@dataclass(frozen=True)
class Amx(MatrixUnit):
    """16 rows by 16 columns by 64 inputs. It reads inputs and 8-bit weights as they lie.

    Past the last row of a tile lies whatever was there, and those sums are dropped.
    """

    tile_rows, tile_columns = ROWS, _WIDTH

    def takes(self, weights: Weights, span: int) -> bool:
        return span % DEPTH == 0 and weights.largest_code == _LARGEST_BYTE

    @contextmanager
    def in_use(self, is_used: Value) -> Iterator[None]:
        """Once they are released, the system need not save the registers."""
        code = is_used.code
        with code.when(is_used):
            self._run(code, "ldtilecfg", code.in_memory(vector(I8, len(_CONFIG))(list(_CONFIG))))
        yield
        with code.when(is_used):
            self._run(code, "tilerelease")

    def multiply(self, operands: Operands) -> dict[Place, Value]:
        code, row_bytes = operands.code, 4 * _WIDTH
        for sums in _SUMS:
            self._run(code, "tilezero", sums)
        for turn in range(operands.blocks // _BLOCKS):
            inputs, *weights = _OPERANDS[turn % len(_OPERANDS)]
            first = operands.rows[0].group(turn * _BLOCKS, 0)
            self._move(code, "tileloadd64", inputs, first, operands.blocks * DEPTH // _BLOCKS)
            for sums, own in zip(_SUMS, weights, strict=True):
                first = operands.stored + (turn * ROWS * row_bytes + sums * DEPTH)
                self._move(code, "tileloadd64", own, first, row_bytes)
                self._run(code, "tdpbsud", sums, inputs, own)
            for block in range(turn * _BLOCKS, (turn + 1) * _BLOCKS):
                operands.prefetch(block)
        room = code.stack(I32, ROWS * _WIDTH)
        for sums in _SUMS:
            self._move(code, "tilestored64", sums, room + sums * _COLUMNS, row_bytes)
        return {
            (row, at): (room.vector(row * _WIDTH + at) + own.start(0)).cast("sitofp", F32)
            for (row, own), at in product(enumerate(operands.rows), operands.columns)
        }

    def _move(self, code: Code, name: str, register: int, first: Array, stride: Operand) -> None:
        self._run(code, name, register, first, code.value(stride))

    def _run(self, code: Code, instruction: str, *operands: int | Value | Array) -> None:
        """An `int` is a register."""
        given = (code.constant(own, I8) if isinstance(own, int) else own for own in operands)
        code.external(f"llvm.x86.{instruction}", VOID, *given)
