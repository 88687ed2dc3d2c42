"""Keys in fp16 as [dimension, position], and values the other way round."""

from engines.native.attention.format import Chunk, PageFormat
from engines.native.compiler.math import copy
from engines.native.compiler.values import F16, I16, Array, Rows, Value
from engines.native.kernels.half_matmul import HalfMatmul
from engines.types import PAGE_TOKENS

_LARGEST_HALF = 65504


class HalfPages(PageFormat):
    @property
    def part_bytes(self) -> int:
        return 2 * PAGE_TOKENS * self.dim

    @property
    def query_floats(self) -> int:
        return self.dim

    def write_query(self, out: Array, query: Array) -> None:
        copy(out, query, self.dim)

    def write_key(self, keys: Array, place: Value, key: Array) -> None:
        halves = key.code.stack(F16, self.dim)
        self._write(halves, key)
        with key.code.loop(0, self.dim) as at:
            keys.of(I16)[at * PAGE_TOKENS + place] = halves.of(I16)[at]

    def write_value(self, values: Array, place: Value, value: Array) -> None:
        self._write(values.of(F16) + place * self.dim, value)

    def score(self, rows: Value, queries: Array, keys: Chunk, out: Rows) -> None:
        code, tile = rows.code, rows.code.target.schedule.tile_rows
        with code.loop(keys.first_page, keys.end_page) as page, code.loop(0, rows, tile) as row:
            code.call(
                HalfMatmul(PAGE_TOKENS, self.dim, out.stride, adds=False),
                rows=(rows - row).minimum(tile), depth=self.dim, left=queries + row * self.dim,
                right=keys.pages[page], upcoming=keys.upcoming[page],
                out=out[row] + page * PAGE_TOKENS,
            )  # fmt: skip

    def sum_values(self, rows: Value, weights: Rows, values: Chunk, out: Rows) -> None:
        code, tile = rows.code, rows.code.target.schedule.tile_rows
        with code.loop(0, rows) as row, code.loop(0, self.dim, code.lanes) as at:
            out[row][at] = code.floats(0)
        with code.loop(values.first_page, values.end_page) as page, code.loop(0, rows, tile) as row:
            place = page * PAGE_TOKENS
            code.call(
                HalfMatmul(self.dim, weights.stride, out.stride, adds=True),
                rows=(rows - row).minimum(tile), depth=(values.end - place).minimum(PAGE_TOKENS),
                left=weights[row] + place, right=values.pages[page], upcoming=values.upcoming[page],
                out=out[row],
            )  # fmt: skip

    def _write(self, halves: Array, floats: Array) -> None:
        with floats.code.loop(0, self.dim, floats.code.lanes) as at:
            within = floats.vector(at).maximum(-_LARGEST_HALF).minimum(_LARGEST_HALF)
            halves[at] = floats.code.target.to_halves(within)
