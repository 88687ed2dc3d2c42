"""Weights whose sizes are entries of a table, four or eight at a time. Their codes are signs.

AVX-512 looks up 32 entries at once. Other targets load them one by one, and there a single stream
is bound by those loads, not by memory.
"""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I8, I16, I32, Array, Operand, Value
from engines.native.formats.format import (
    GROUP,
    GROUPS,
    PANEL,
    WeightBlock,
    WeightFormat,
    code_row,
    in_fields,
    moved,
)
from engines.weights.blocks import SIGN_BIT, Blocks, codebook


class Codebook(WeightFormat):
    """A float scale; four bits for each sub-scale; each entry's low byte; any higher bits.

    Entries go in pairs: an output has 16 bits of each such field, with a byte for either entry.
    """

    @property
    def header_bytes(self) -> int:
        return self._high_at + self._entries * self._high_bits // 8 * PANEL

    def header(self, blocks: Blocks) -> list[NDArray[Any]]:
        assert blocks.sub_scales is not None and blocks.entries is not None
        fields = [blocks.scales, in_fields(blocks.sub_scales, 4), _in_pairs(blocks.entries)]
        if self._high_bits:
            fields.append(in_fields(_in_pairs(blocks.entries >> 8), self._high_bits))
        return fields

    def block(self, first: Array, index: Value) -> WeightBlock:
        return super().block(first, index)._replace(found={})

    def scale(self, block: WeightBlock, part: int, output: Operand) -> Value:
        number, unit = block.number * self.arithmetic.parts + part, self.scheme.sub_unit
        both = (block.header + self.float_bytes).vector(number // 2 * PANEL + output)
        stored = both.cast("zext", I32) >> (number % 2 * 4).cast("trunc", I32) & 15
        return self.floats(block, 0, output) * fma(stored.cast("sitofp", F32), 2 * unit, unit)

    def stored_codes(self, block: WeightBlock, group: int, output: Operand) -> Value:
        assert block.found is not None
        code, (entry, half) = block.codes.code, divmod(group, self._groups)
        pair, second = divmod(entry, 2)
        if (key := (pair, code.value(output).raw)) not in block.found:
            look_up = self._permuted if code.target.permutes_words else self._loaded
            block.found[key] = look_up(block, pair, output)
        sizes = block.found[key][second * self._groups + half]
        return sizes | moved(code_row(block, 0, output), 1, group, SIGN_BIT)

    def _permuted(self, block: WeightBlock, pair: int, output: Operand) -> list[Value]:
        """The sizes of each of a pair's groups."""
        code, bits = block.codes.code, 4 // self._groups
        words = code.target.look_up_words(self._words, self._indices(block, pair, output))
        lanes, found = range(words.lanes), []
        for second, half in product((0, 1), range(self._groups)):
            shifts = words.raw.type([(2 * half + lane % 2) * bits for lane in lanes])
            own = words.shuffle([lane & ~1 | second for lane in lanes]) >> Value(code, shifts)
            found.append(own.bitcast(I8, GROUP * code.lanes) & 2**bits - 1)
        return found

    def _loaded(self, block: WeightBlock, pair: int, output: Operand) -> list[Value]:
        """The same, one by one, which is as fast as any CPU's gather."""
        code, indices = block.codes.code, self._low_bytes(block, pair, output)
        if self._high_bits:
            (indices := code.stack(I16, 2 * code.lanes))[0] = self._indices(block, pair, output)
        table, found = code.table(self._double_words), []
        for second in (0, 1):
            own = (indices.volatile_load(2 * lane + second) for lane in range(code.lanes))
            both = code.vector_of([table[n.index()] for n in own]).bitcast(I8, GROUP * code.lanes)
            found += [moved(both, 4, at, 0) for at in (0, 4)] if self._groups > 1 else [both]
        return found

    def _pair_number(self, block: WeightBlock, pair: int) -> Value:
        return block.number * (GROUPS // self._groups // 2) + pair

    def _low_bytes(self, block: WeightBlock, pair: int, output: Operand) -> Array:
        return block.header + ((self._pair_number(block, pair) * PANEL + output) * 2 + self._low_at)

    def _indices(self, block: WeightBlock, pair: int, output: Operand) -> Value:
        """Of both entries, for each output."""
        count, bits = 2 * block.codes.code.lanes, self._high_bits
        low = self._low_bytes(block, pair, output).vector(0, count).cast("zext", I16)
        if not bits:
            return low
        at = self._pair_number(block, pair) * bits
        high = block.header.vector((at // 8 * PANEL + output) * 2 + self._high_at, count)
        shift = (at.code.value(8) - at % 8).cast("trunc", I16)
        return low | moved(high.cast("zext", I16) << shift, bits, 8, 8)

    @cached_property
    def _words(self) -> tuple[int, ...]:
        """In 16 bits. An entry's weights take turns between the two bytes."""
        words = in_fields(self._table.view("<i2"), 4 // self._groups)
        return tuple(words.ravel().tolist())

    @cached_property
    def _double_words(self) -> tuple[int, ...]:
        """Each byte has a weight of an entry's first group, and above that one of any second."""
        words = in_fields(self._table.view("<i4"), 8 // self._groups)
        return tuple(words.ravel().tolist())

    @property
    def _table(self) -> NDArray[np.uint8]:
        assert self.scheme.codebook
        return codebook(self.scheme.codebook)

    @property
    def _groups(self) -> int:
        """Of an entry."""
        return int(self._table.shape[1]) // GROUP

    @property
    def _entries(self) -> int:
        """Of a span."""
        return self.scheme.span // GROUP // self._groups

    @property
    def _high_bits(self) -> int:
        return (len(self._table) - 1).bit_length() - 8

    @property
    def _low_at(self) -> int:
        return self.float_bytes + self.scheme.span // self.scheme.sub_span // 2 * PANEL

    @property
    def _high_at(self) -> int:
        return self._low_at + self._entries * PANEL


def _in_pairs(entries: NDArray[Any]) -> NDArray[np.uint16]:
    """Their low bytes."""
    return entries.astype(np.uint8, order="C").view(np.uint16)
