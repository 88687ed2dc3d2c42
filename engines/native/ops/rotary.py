from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.models.rope import Rope
from engines.native.compiler.values import F32, Array, Operand, Value
from engines.native.formats.format import BLOCK, padded
from engines.native.resources import Filled, Resources, Step, Table
from engines.native.stage import Frame


@lru_cache
def _short_and_long(rope: Rope, head_dim: int) -> NDArray[np.float32]:
    return np.stack([rope.frequencies(head_dim, is_long) for is_long in (False, True)])


@dataclass(frozen=True)
class _Angles(Table):
    """For the step's own positions. Those of a whole context could take hundreds of megabytes."""

    FIELDS = {"cos": F32, "sin": F32}

    rope: Rope
    head_dim: int

    def fill(self, step: Step) -> Filled:
        lengths = [len(span.tokens) for span in step.batch]
        by_row = np.repeat([int(span.is_long) for span in step.batch], lengths)
        tables = self.rope.tables(_short_and_long(self.rope, self.head_dim)[by_row], step.positions)
        if missing := -tables[0].shape[1] % (BLOCK // 2):  # For the zeros that fill a head.
            tables = (
                np.pad(tables[0], [(0, 0), (0, missing)]),
                np.pad(tables[1], [(0, 0), (0, missing)]),
            )
        return dict(zip(self.FIELDS, tables, strict=True))


class Rotary:
    """Interleaved pairs come out as two halves. Queries and keys both do, so scores are equal."""

    def __init__(self, rope: Rope | None, resources: Resources, head_dim: int) -> None:
        self._head_dim, turning = padded(head_dim), rope.dims(head_dim) if rope else 0
        self._dims = self._head_dim if rope and rope.axial else turning
        if self._dims % BLOCK:
            feature = f"RoPE on {self._dims} dimensions (no multiple of {BLOCK})"
            raise UnsupportedModelError.feature(feature)
        self._is_interleaved = bool(rope and rope.interleaved)
        self._angles = resources.table(_Angles(rope, head_dim)) if rope else None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        half = self._dims // 2
        return [(2 * n, 2 * n + 1) if self._is_interleaved else (n, n + half) for n in range(half)]

    def emit(self, frame: Frame, row: Value, head: Array, out: Array, gain: Operand) -> None:
        code, half = frame.code, self._dims // 2
        if self._angles:
            angles = frame.table(self._angles).arrays
            with code.loop(0, half, code.lanes) as at:
                cos, sin = (angles[name].vector(row * half + at) * gain for name in ("cos", "sin"))
                x, y = self._pairs(head, at)
                out[at], out[at + half] = x * cos - y * sin, y * cos + x * sin
        with code.loop(self._dims, self._head_dim, code.lanes) as at:
            out[at] = head.vector(at) * gain

    def _pairs(self, head: Array, at: Value) -> tuple[Value, Value]:
        if not self._is_interleaved:
            return head.vector(at), head.vector(at + self._dims // 2)
        both = head.vector(at * 2, 2 * head.code.lanes)
        return both.shuffle(range(0, both.lanes, 2)), both.shuffle(range(1, both.lanes, 2))
