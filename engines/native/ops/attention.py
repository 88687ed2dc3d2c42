"""Attention: project, normalise, rotate and cache, attend, merge, project."""

from dataclasses import dataclass, replace

import numpy as np

from engines.errors import UnsupportedModelError
from engines.models import description
from engines.native.arrangement import Arrangement, HeadOrder
from engines.native.attention.attend import Attend, PartialSoftmax
from engines.native.attention.halves import HalfPages
from engines.native.attention.quantized import BytePages
from engines.native.attention.tasks import PIECE, RUN, UNBOUNDED, AttentionTasks
from engines.native.compiler.code import Record
from engines.native.compiler.math import LOG2_E, sigmoid
from engines.native.compiler.values import F32, I8, Array, Operand, Rows, Value, Vectors
from engines.native.formats.format import BLOCK, padded
from engines.native.ops.linear import Inputs, Linear, Output
from engines.native.ops.norms import RMSNorm, build_norm, normalise
from engines.native.ops.rotary import Rotary
from engines.native.resources import Filled, Pages, Projections, Resources, Step, Table
from engines.native.stage import Frame
from engines.native.tensors import CacheFactors, Distances, Vector
from engines.types import PAGE_TOKENS


@dataclass(frozen=True)
class _QueryGains(Table):
    FIELDS = {"gains": F32}

    growth: description.QueryGrowth

    def fill(self, step: Step) -> Filled:
        gains = 1 + self.growth.rate * np.log1p(step.positions // self.growth.interval)
        return {"gains": gains.astype(np.float32)}


class Attention:
    def __init__(self, attention: description.Attention, resources: Resources) -> None:
        self._attention, heads = attention, attention.heads
        if heads.dim % (4 if attention.sees_ahead == "its text" else BLOCK):
            raise UnsupportedModelError.feature(f"head_dim {heads.dim} (no multiple of {BLOCK})")
        order = HeadOrder.of(heads.dim, attention.rope)
        self._rotary = Rotary(attention.rope, resources, heads.dim)
        heads = replace(heads, dim=padded(heads.dim))
        self._dim, self._kv_heads = heads.dim, heads.kv_count
        self._group = heads.count // heads.kv_count
        queries, keys = heads.count * heads.dim, heads.kv_count * heads.dim
        sizes = {"q": queries, "g": queries, "k": keys, "v": keys}
        parts = attention.projects.replace("q", "qg" if attention.is_gated else "q")
        self._qkv = Linear(
            attention.qkv,
            resources,
            resources.width,
            tuple(map(sizes.__getitem__, parts)),
            arrangement=Arrangement(outputs=order) if order else None,
        )
        self._starts = dict(zip(parts, self._qkv.starts, strict=True))
        if attention.projects == "qk":
            self._starts["v"] = self._qkv.outputs
        self._projected = resources.scratch(sum(sizes[part] for part in self._starts))
        qk_norm = attention.qk_norm
        # The values' first, since they may be made of the keys as those were projected.
        norms = {
            "v": attention.value_norm,
            "q": qk_norm.query if qk_norm else None,
            "k": qk_norm.key if qk_norm else None,
        }
        is_across = qk_norm and qk_norm.across_heads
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
        sinks = attention.sinks
        self._sinks = resources.tensor(Vector(sinks, (heads.count,))) if sinks else None
        bias = attention.distance_bias
        self._distances = resources.tensor(Distances(bias, heads.count)) if bias else None
        growth = attention.query_growth
        self._gains = resources.table(_QueryGains(growth)) if growth else None
        self._factors = resources.tensor(CacheFactors(keys))
        made_by, pairs = len(resources.inputs), self._rotary.pairs
        resources.projections = Projections(
            self._projected, self._starts, heads, pairs, self._factors, made_by
        )
        is_bytes = resources.precision.cache == "q8"
        self._format = BytePages(heads.dim) if is_bytes else HalfPages(heads.dim)
        self._kernel = resources.kernel(
            Attend(self._format, self._group, attention.softcap, bool(bias))
        )
        self._queries = resources.scratch(heads.count * self._format.query_floats)
        self._tasks = AttentionTasks(heads, attention.window, attention.sees_ahead)
        resources.table(self._tasks)
        self._softmax = PartialSoftmax(heads.dim)
        self._head_bytes = 2 * self._format.part_bytes
        size, is_borrowed = heads.kv_count * self._head_bytes, attention.projects == "q"
        resources.pages = Pages(size, attention.window, is_borrowed)
        self._output = Linear(
            attention.output,
            resources,
            queries,
            (resources.width,),
            arrangement=Arrangement(inputs=order) if order else None,
            written_in=heads.dim,
        )

    def emit(self, frame: Frame, inputs: Inputs, out: Output) -> None:
        tasks = frame.table(self._tasks)
        runs, bundles = tasks.integers["run_count"], tasks.integers["bundle_count"]

        def run(index: Value) -> dict[str, Value]:
            return Record.at(tasks.arrays["runs"] + index * len(RUN), RUN).integers

        self._qkv.emit(frame, frame.tokens, inputs, Output(frame.scratch(self._projected)))
        if self._norms:
            with frame.each_row(frame.tokens) as row:
                self._normalise(frame, row)
        with frame.phase(runs * self._kv_heads) as task:
            self._store(frame, run(task // self._kv_heads), task % self._kv_heads)
        with frame.phase(bundles * self._kv_heads) as task:
            bounds = tasks.arrays["bundles"] + task % bundles
            with frame.code.loop(bounds[0], bounds[1]) as index:
                piece = Record.at(tasks.arrays["pieces"] + index * len(PIECE), PIECE).integers
                self._attend(frame, run(piece["run"]), piece, task // bundles)
        with frame.phase(runs * self._kv_heads) as task:
            self._merge(frame, run(task // self._kv_heads), task % self._kv_heads)
        self._output.multiply(frame, frame.tokens, out)

    def _part(self, frame: Frame, row: Value, part: str) -> Array:
        return frame.scratch(self._projected)[row] + self._starts[part]

    def _normalise(self, frame: Frame, row: Value) -> None:
        code = frame.code
        for part, (norm, size) in self._norms.items():
            source = self._part(frame, row, part if part in self._attention.projects else "k")
            with code.loop(0, size, norm.size) as start:
                normalise(frame, norm, source + start, self._part(frame, row, part) + start)

    def _store(self, frame: Frame, run: dict[str, Value], kv_head: Value) -> None:
        """Rotates the queries and keys, and puts the keys and values in their pages."""
        code, dim, page_format = frame.code, self._dim, self._format
        rotated = code.stack(F32, dim)

        def balanced(name: str, floats: Array) -> Array:
            factors = self._factors_of(frame, name, kv_head)
            with code.loop(0, dim, code.lanes) as at:
                rotated[at] = floats.vector(at) * factors.vector(at)
            return rotated

        with code.loop(0, run["tokens"]) as index:
            row, position = run["row"] + index, run["position"] + index
            gain, queries = self._query_gain(frame, row), self._query(frame, kv_head, row)
            with code.loop(0, self._group) as member:
                query = self._part(frame, row, "q") + (kv_head * self._group + member) * dim
                self._rotary.emit(frame, row, query, rotated, gain)
                written = queries + member * page_format.query_floats
                page_format.write_query(written, balanced("queries", rotated))
            if "k" in self._starts:
                page = self._pages(frame, run)[position // PAGE_TOKENS]
                keys = (page + self._page_offset(frame, kv_head)).pointer(I8)
                key, value = (self._part(frame, row, part) + kv_head * dim for part in "kv")
                self._rotary.emit(frame, row, key, rotated, 1)
                place = position % PAGE_TOKENS
                page_format.write_key(keys, place, balanced("keys", rotated))
                page_format.write_value(
                    keys + page_format.part_bytes, place, balanced("values", value)
                )

    def _attend(
        self, frame: Frame, run: dict[str, Value], piece: dict[str, Value], kv_head: Value
    ) -> None:
        rows = run["tokens"] * self._group
        frame.code.call(
            self._kernel,
            queries=self._query(frame, kv_head, run["row"]),
            rows=rows,
            position=run["position"],
            window=min(self._attention.window or UNBOUNDED, UNBOUNDED),
            ahead=self._tasks.ahead,
            last=run["last"],
            distances=self._own_distance(frame, kv_head),
            pages=self._pages(frame, run),
            page_offset=self._page_offset(frame, kv_head),
            first_chunk=piece["first_chunk"],
            end_chunk=piece["end_chunk"],
            partials=self._partials(frame, run, kv_head)[piece["partial_set"] * rows],
            merges=piece["partial_set"].equals(0).select(frame.code.value(1), 0),
        )

    def _merge(self, frame: Frame, run: dict[str, Value], kv_head: Value) -> None:
        code, rows = frame.code, run["tokens"] * self._group
        partials = self._partials(frame, run, kv_head)
        with code.loop(1, run["partial_sets"]) as later, code.loop(0, rows) as row:
            self._softmax.merge(partials[row], partials[later * rows + row])
        with code.loop(0, rows) as row:
            head = kv_head * self._group + row % self._group
            token = run["row"] + row // self._group
            self._format.restore(partials[row])
            result = self._result(frame, partials[row], token, head)
            self._output.input_row(frame, token).write(head * self._dim, self._dim, result)

    def _result(self, frame: Frame, partial: Array, token: Value, head: Value) -> Vectors:
        sink = frame.weights(self._sinks).of(F32)[head] * LOG2_E if self._sinks else None
        means = self._softmax.result(partial, sink)
        factors = self._factors_of(frame, "results", head // self._group)

        def values(at: Value) -> Value:
            return means(at) * factors.vector(at)

        if not self._attention.is_gated:
            return values
        gate = self._part(frame, token, "g") + head * self._dim
        return lambda at: values(at) * sigmoid(gate.vector(at))

    def _factors_of(self, frame: Frame, name: str, kv_head: Value) -> Array:
        row = CacheFactors.ROWS.index(name) * self._factors.count
        return frame.weights(self._factors).of(F32) + (kv_head * self._dim + row)

    def _own_distance(self, frame: Frame, head: Value) -> Array | int:
        if not (distances := self._distances):
            return 0
        return frame.weights(distances).of(F32) + (2 * head + 1) * distances.reach

    def _query_gain(self, frame: Frame, row: Value) -> Operand:
        scale = self._attention.scale
        gain: float = LOG2_E * (self._attention.heads.dim**-0.5 if scale is None else scale)
        return frame.table(self._gains).arrays["gains"][row] * gain if self._gains else gain

    def _query(self, frame: Frame, kv_head: Value, row: Value) -> Array:
        """They lie by KV head, so that those of a run are together."""
        first = frame.scratch(self._queries).first
        return first + (kv_head * frame.tokens + row) * (self._group * self._format.query_floats)

    def _pages(self, frame: Frame, run: dict[str, Value]) -> Array:
        return frame.table(self._tasks).arrays["pages"] + run["pages"]

    def _page_offset(self, frame: Frame, kv_head: Value) -> Value:
        return frame.state_offset + kv_head * self._head_bytes

    def _partials(self, frame: Frame, run: dict[str, Value], kv_head: Value) -> Rows:
        tasks, size = frame.table(self._tasks), self._softmax.size
        first = kv_head * tasks.integers["partials_a_head"] + run["partial"]
        return Rows(tasks.arrays["partials"] + first * size, size)
