from dataclasses import dataclass
from itertools import cycle

import numpy as np

from engines.native.attention.attend import CHUNK_TOKENS, Attend, PartialSoftmax
from engines.native.attention.halves import HalfPages
from engines.native.attention.quantized import BytePages
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.math import LOG2_E
from engines.native.compiler.values import F32, I8, I64, Rows
from engines.native.guard.products import Floats, is_near, normal
from engines.native.targets.target import Target
from engines.types import PAGE_TOKENS

# Two chunks are merged, and the window begins within a page.
_PAGES, _WINDOW = CHUNK_TOKENS // PAGE_TOKENS + 1, 100
_FIRST_POSITION = CHUNK_TOKENS + 20
_AHEAD, _LAST = 9, _FIRST_POSITION + 11
_DISTANCES = normal(2 * _PAGES * PAGE_TOKENS) / 4
_ROUNDING = {BytePages: 0.06, HalfPages: 0.003}  # Over twice what each costs.


@dataclass(frozen=True)
class _FillAndAttend(Kernel):
    """The results take the queries' place."""

    PARAMETERS = {
        "queries": F32, "rows": None, "keys": F32, "values": F32, "pages": I64,
        "ahead": None, "distances": F32,
    }  # fmt: skip

    attend: Attend

    def emit(self, code: Code) -> None:
        page_format, rows, most = (
            self.attend.page_format,
            code.integers["rows"],
            code.target.tile_rows,
        )
        queries, keys, values = (
            Rows(code.arrays[n], page_format.dim) for n in ("queries", "keys", "values")
        )
        softmax = PartialSoftmax(page_format.dim)
        written, partials = (
            Rows(code.stack(F32, most * size), size)
            for size in (page_format.query_floats, softmax.size)
        )
        with code.loop(0, _PAGES * PAGE_TOKENS) as position:
            page = code.arrays["pages"][position // PAGE_TOKENS].pointer(I8)
            place = position % PAGE_TOKENS
            page_format.write_key(page, place, keys[position])
            page_format.write_value(page + page_format.part_bytes, place, values[position])
        with code.loop(0, rows) as row:
            page_format.write_query(written[row], queries[row])
        code.call(
            self.attend, queries=written.first, rows=rows, position=_FIRST_POSITION,
            ahead=code.integers["ahead"], last=_LAST, distances=code.arrays["distances"],
            window=_WINDOW, pages=code.arrays["pages"], page_offset=0,
            first_chunk=0, end_chunk=2, partials=partials.first, merges=1,
        )  # fmt: skip
        with code.loop(0, rows) as row:
            page_format.restore(partials[row])
            result = softmax.result(partials[row], None)
            with code.loop(0, page_format.dim, code.lanes) as at:
                queries[row][at] = result(at)


def check_attention(kernel: Attend, target: Target) -> bool:
    dim = kernel.page_format.dim
    keys, values = normal(2, _PAGES * PAGE_TOKENS, dim)
    memory = np.zeros((_PAGES, 2 * kernel.page_format.part_bytes), np.uint8)
    pages = np.array([page.ctypes.data for page in memory], np.int64)
    for rows, ahead in zip(range(1, target.tile_rows + 1), cycle([0, _AHEAD])):
        queries = normal(rows, dim) * dim**-0.5
        exact = _weights(kernel, queries @ keys.T, ahead) @ values
        call(
            _FillAndAttend(kernel),
            target,
            queries=queries,
            rows=rows,
            keys=keys,
            values=values,
            pages=pages,
            ahead=ahead,
            distances=_DISTANCES[len(_DISTANCES) // 2 :],
        )
        if not is_near(queries, exact, _ROUNDING[type(kernel.page_format)]):
            return False
    return True


def _weights(kernel: Attend, scores: Floats, ahead: int) -> Floats:
    if kernel.softcap:
        scores = np.tanh(scores / (kernel.softcap * LOG2_E)) * (kernel.softcap * LOG2_E)
    rows, positions = np.indices(scores.shape)
    ages = _FIRST_POSITION + rows // kernel.group - positions
    scores = scores + kernel.has_bias * _DISTANCES[len(_DISTANCES) // 2 - ages]
    is_seen = (ages >= -ahead) & (ages < _WINDOW) & (positions <= _LAST)
    weights: Floats = np.exp2(scores) * is_seen
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
