"""What all recurrent operations share: a state that each token moves on, in independent parts.

A sequence's stored state stops before its drafts. Their inputs go to a log, from which the next
step replays those that were kept. At the end of each page the state is rounded to bf16, whether
or not a snapshot is taken there, so that going on from one gives the same bits.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, fields

import numpy as np

from engines.cache.pages import PagedKVCache
from engines.cache.recurrent import StateSpan
from engines.generation.drafting import LONGEST_DRAFT
from engines.native.compiler.code import Record
from engines.native.compiler.math import copy, from_bfloat16, to_bfloat16
from engines.native.compiler.values import F32, I16, I64, Array, Operand, Value
from engines.native.resources import Filled, Resources, Step, Table
from engines.native.stage import Frame
from engines.types import PAGE_TOKENS

_SPAN = dict.fromkeys(["row", "tokens", "snapshots", *(field.name for field in fields(StateSpan))])


@dataclass(frozen=True)
class _Spans(Table):
    FIELDS = {"count": None, "spans": I64, "snapshots": I64}

    def fill(self, step: Step) -> Filled:
        spans: list[tuple[int, ...]] = []
        snapshots: list[int] = []
        row = 0
        assert isinstance(step.cache, PagedKVCache)
        for span in step.batch:
            state, own = step.cache.state_span(span.slot)
            spans.append((row, len(span.tokens), len(snapshots), *astuple(state)))
            snapshots += own
            row += len(span.tokens)
        arrays = {"spans": np.array(spans, np.int64), "snapshots": np.array(snapshots, np.int64)}
        return {"count": len(spans)} | arrays


class Recurrence:
    def __init__(self, resources: Resources, parts: int, state: int, logged: int) -> None:
        """A part's state and its inputs that move it on, in floats. Both fill whole vectors."""
        self._parts, self._state, self._logged = parts, state, logged
        self._spans = resources.table(_Spans())
        self._state_at, self._log_at = resources.recurrent(
            parts * state, parts * logged * LONGEST_DRAFT
        )

    def emit(
        self,
        frame: Frame,
        inputs: Array,
        gather: Callable[[Value, Value], None],
        advance: Callable[[Value, Array], None],
        scatter: Callable[[Value, Value], None],
    ) -> None:
        """By part and row: `gather` fills `inputs`, and `scatter` takes what `advance` gave."""
        code, table = frame.code, frame.table(self._spans)
        state = code.stack(F32, self._state)
        with frame.phase(table.integers["count"] * self._parts) as task:
            part = task % self._parts
            span = Record.at(
                table.arrays["spans"] + task // self._parts * len(_SPAN), _SPAN
            ).integers
            offset = frame.state_offset + self._state_at + part * self._state
            live, replayed = span["live"].pointer(F32) + offset, span["replayed"]
            snapshots = table.arrays["snapshots"] + span["snapshots"]

            def log(index: Operand) -> Array:
                first = span["log"].pointer(F32) + frame.log_offset + self._log_at
                return first + (part + index * self._parts) * self._logged

            self._load(state, live, span, offset)
            with code.loop(0, replayed + span["tokens"]) as index:
                row, is_new = span["row"] + index - replayed, index >= replayed
                with code.when(index < replayed):
                    copy(inputs, log(index), self._logged)
                with code.when(is_new):
                    gather(part, row)
                with code.when(index >= span["certain"]):
                    copy(log(index - span["certain"]), inputs, self._logged)
                advance(part, state)
                with code.when(is_new):
                    scatter(part, row)
                end = span["position"] % PAGE_TOKENS + index + 1
                with code.when((end % PAGE_TOKENS).equals(0)):
                    self._round(state, snapshots[end // PAGE_TOKENS - 1], offset)
                with code.when(span["certain"].equals(index + 1)):
                    copy(live, state, self._state)

    def _load(self, state: Array, live: Array, span: dict[str, Value], offset: Value) -> None:
        code, snapshot = state.code, span["snapshot"]
        with code.when(snapshot > 0), code.loop(0, self._state, code.lanes) as at:
            state[at] = from_bfloat16((snapshot.pointer(I16) + offset).vector(at))
        with code.when(span["position"].equals(0)), code.loop(0, self._state, code.lanes) as at:
            state[at] = code.floats(0)
        with code.when(snapshot.equals(0) & (span["position"] > 0)):
            copy(state, live, self._state)

    def _round(self, state: Array, snapshot: Value, offset: Value) -> None:
        code = state.code
        with code.loop(0, self._state, code.lanes) as at:
            halves = to_bfloat16(state.vector(at))
            state[at] = from_bfloat16(halves)
            with code.when(snapshot > 0):
                (snapshot.pointer(I16) + offset)[at] = halves
