"""Attention's queries, keys and values: project, normalise, rotate, balance and round."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import numpy as np

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.arrangement import Arrangement, HeadOrder
from engines.native.attention.format import PageFormat
from engines.native.attention.halves import HalfPages
from engines.native.attention.quantized import BytePages
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import LOG2_E, sigmoid
from engines.native.compiler.values import F32, I8, Array, Operand, Value, Vectors
from engines.native.formats.format import HALF_BLOCK, padded
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import RMSNorm, build_norm, normalise
from engines.native.ops.rotary import Rotary
from engines.native.resources import Filled, Given, Projections, Resources, Step, Table
from engines.native.stage import Frame
from engines.native.tensors import CacheFactors
from engines.system.buffers import LINE


@dataclass(frozen=True)
class _QueryGains(Table):
    FIELDS = {"gains": F32}

    growth: description.QueryGrowth

    def fill(self, step: Step) -> Filled:
        gains = 1 + self.growth.rate * np.log1p(step.positions // self.growth.interval)
        return {"gains": gains.astype(np.float32)}


@dataclass(frozen=True)
class WriteHead(Kernel):
    """A head's floats times their factors. It is slow to compile, so all stages share it."""

    PARAMETERS = {"out": I8, "place": None, "floats": F32, "factors": F32}

    page_format: PageFormat
    kind: Literal["queries", "keys", "values"]
    dim: int
    """Zeros fill the rest of a page's."""

    def emit(self, code: Code) -> None:
        out, floats = code.arrays["out"], code.stack(F32, self.page_format.dim)
        for unused in range(self.dim, self.page_format.dim, code.lanes):
            floats[unused] = code.floats(0)
        with code.loop(0, self.dim, code.lanes) as at:
            floats[at] = code.arrays["floats"].vector(at) * code.arrays["factors"].vector(at)
        match self.kind:
            case "queries":
                self.page_format.write_query(out.of(F32), floats)
            case "keys":
                self.page_format.write_key(out, code.integers["place"], floats)
            case "values":
                self.page_format.write_value(out, code.integers["place"], floats)


class QKV:
    def __init__(self, attention: description.Attention, resources: Resources) -> None:
        self._attention, heads = attention, attention.heads
        is_encoder = attention.sees_ahead == "its text"
        self.order = order = HeadOrder.of(heads.dim, attention.rope) if is_encoder else None
        if heads.dim % (4 if order else HALF_BLOCK):
            raise UnsupportedModelError.feature(
                f"head_dim {heads.dim} (no multiple of {HALF_BLOCK})"
            )
        turning = heads.dim - (attention.latent.rank if attention.latent else 0)
        self.heads = heads = replace(heads, dim=padded(heads.dim) if order else heads.dim)
        self._rotary = Rotary(attention.rope, resources, turning, heads.dim)
        queries, keys = heads.count * heads.dim, heads.kv_count * heads.dim
        gates = heads.count if attention.gate == "each head" else queries
        sizes = {"q": queries, "g": gates, "k": keys, "v": keys}
        parts = attention.projects.replace("q", "qg" if attention.gate else "q")
        self._given = attention.reads and Given(attention.reads.name)
        if self._given:
            resources.table(self._given)
        inputs = attention.reads.width if attention.reads else resources.width
        self._claim_matrices(resources, inputs, tuple(map(sizes.__getitem__, parts)))
        rooms = {part: padded(sizes[part]) for part in parts + "v" * ("k" in parts)}
        self._starts = dict(zip(rooms, accumulate(rooms.values(), initial=0), strict=False))
        self.has_keys = "k" in self._starts
        self._projected = resources.scratch(sum(rooms.values()))
        qk_norm = attention.qk_norm
        # The values' first, since they may be made of the keys as those were projected.
        norms = {
            "v": attention.value_norm,
            "q": qk_norm.query if qk_norm else None,
            "k": qk_norm.key if qk_norm else None,
        }
        self._is_across = is_across = bool(qk_norm and qk_norm.across_heads)
        self._norms = {
            part: (
                RMSNorm(norm, resources, order.dim, order)
                if order and isinstance(norm, description.RMSNorm)
                else build_norm(norm, resources, sizes[part] if is_across else heads.dim),
                sizes[part],
            )
            for part, norm in norms.items()
            if part in self._starts and (norm or part not in parts)
        }
        growth = attention.query_growth
        self._gains = resources.table(_QueryGains(growth)) if growth else None
        self._factors = resources.tensor(CacheFactors(keys))
        made_by, pairs = len(resources.inputs), self._rotary.pairs
        resources.projections = Projections(
            self._projected, self._starts, heads, pairs, self._factors, made_by
        )
        is_bytes = resources.precision.cache == "q8"
        self.page_format = (BytePages if is_bytes else HalfPages)(padded(heads.dim))

    def _claim_matrices(self, resources: Resources, inputs: int, parts: tuple[int, ...]) -> None:
        arrangement = Arrangement(outputs=self.order) if self.order else None
        self._linear = Linear(
            self._attention.qkv, resources, inputs, parts, arrangement=arrangement
        )

    def project(self, frame: Frame, inputs: Inputs) -> None:
        def read(row: Value) -> Vectors:
            return frame.given(self._given, row).vector if self._given else inputs(row)

        self._multiply(frame, read)
        if self._is_across:
            self._normalise_rows(frame)

    def _multiply(self, frame: Frame, inputs: Inputs) -> None:
        start = self._starts["k"] if self._attention.only_caches else 0
        self._linear.emit(
            frame, frame.tokens, inputs, Output(frame.scratch(self._projected)), start
        )

    def leave_normalised(self, frame: Frame) -> None:
        """As a calibration reads them. Otherwise each head is normalised only on its way."""
        if self._norms and not self._is_across:
            self._normalise_rows(frame)

    def write_query(self, frame: Frame, row: Value, head: Value, out: Array) -> None:
        query = self._rotated(frame, row, "q", head, self._query_gain(frame, row))
        kv_head = head // (self.heads.count // self.heads.kv_count)
        factors, kernel = self.factors(frame, "queries", kv_head), self._kernel("queries")
        frame.code.call(kernel, out=out, place=0, floats=query, factors=factors)

    def write_key_and_value(
        self, frame: Frame, row: Value, head: Value, keys: Value, place: Value
    ) -> None:
        """`keys` is the address of the head's in a page."""
        frame.code.call(
            self._kernel("keys"), out=keys, place=place,
            floats=self._rotated(frame, row, "k", head, 1),
            factors=self.factors(frame, "keys", head),
        )  # fmt: skip
        frame.code.call(
            self._kernel("values"), out=keys + self.page_format.part_bytes, place=place,
            floats=self._normalised(frame, row, "v", head),
            factors=self.factors(frame, "values", head),
        )  # fmt: skip

    def gate(self, frame: Frame, row: Value, head: Value) -> Vectors:
        if self._attention.gate == "each head":
            share = sigmoid(self._part(frame, row, "g")[head])
            return lambda _: share
        self._prefetch(self._part(frame, _later(frame, row), "g") + head * self.heads.dim)
        gates = self._part(frame, row, "g") + head * self.heads.dim
        return lambda at: sigmoid(gates.vector(at))

    def factors(self, frame: Frame, name: str, kv_head: Value) -> Array:
        row = CacheFactors.ROWS.index(name) * self._factors.count
        return frame.weights(self._factors).of(F32) + (kv_head * self.heads.dim + row)

    def _prefetch(self, head: Array) -> None:
        for line in range(0, 4 * self.heads.dim, LINE):
            (head.of(I8) + line).prefetch()

    def _kernel(self, kind: Literal["queries", "keys", "values"]) -> WriteHead:
        return WriteHead(self.page_format, kind, self.heads.dim)

    def _part(self, frame: Frame, row: Value, part: str) -> Array:
        return frame.scratch(self._projected)[row] + self._starts[part]

    def _source(self, frame: Frame, row: Value, part: str) -> Array:
        return self._part(frame, row, part if part in self._attention.projects else "k")

    def _normalise_rows(self, frame: Frame) -> None:
        with frame.each_row(frame.tokens) as row:
            for part, (norm, size) in self._norms.items():
                source, out = self._source(frame, row, part), self._part(frame, row, part)
                with frame.code.loop(0, size, norm.size) as start:
                    normalise(frame, norm, source + start, out + start)

    def _normalised(self, frame: Frame, row: Value, part: str, head: Value) -> Array:
        start = head * self.heads.dim
        self._prefetch(self._source(frame, _later(frame, row), part) + start)
        if self._is_across or part not in self._norms:
            return self._part(frame, row, part) + start
        out, (norm, _) = frame.code.stack(F32, self.heads.dim), self._norms[part]
        normalise(frame, norm, self._source(frame, row, part) + start, out)
        return out

    def _rotated(self, frame: Frame, row: Value, part: str, head: Value, gain: Operand) -> Array:
        out = frame.code.stack(F32, self.heads.dim)
        angles = self._rotary.angles(frame, row)
        self._rotary.emit(angles, self._normalised(frame, row, part, head), out, gain)
        return out

    def _query_gain(self, frame: Frame, row: Value) -> Operand:
        scale = self._attention.scale
        gain: float = LOG2_E * (self._attention.heads.dim**-0.5 if scale is None else scale)
        return frame.table(self._gains).arrays["gains"][row] * gain if self._gains else gain


def _later(frame: Frame, row: Value) -> Value:
    """The row to prefetch. They lie too far apart for the CPU to foresee it."""
    return (row + 2).minimum(frame.tokens - 1)
