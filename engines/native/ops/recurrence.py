"""What all recurrent operations share: a state that each token moves on, in independent parts.

A sequence's stored state stops before its drafts. Their inputs go to a log, from which the next
step replays those that were kept. At the end of each page the state is rounded to bf16, whether
or not a snapshot is taken there, so that going on from one gives the same bits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from engines.cache.pages import PagedKVCache
from engines.cache.recurrent import StateSpan
from engines.native.compiler.code import Record
from engines.native.compiler.math import copy, from_bfloat16, to_bfloat16
from engines.native.compiler.values import F32, I16, I64, Array, Operand, Rows, Value, Variable
from engines.native.formats.format import padded
from engines.native.resources import Filled, Resources, Step, Table
from engines.native.stage import Frame
from engines.system.buffers import LINE
from engines.types import LONGEST_DRAFT, PAGE_TOKENS

_SPAN = dict.fromkeys(["row", "tokens", "snapshots", *StateSpan._fields])
LINE_FLOATS = LINE // 4


@dataclass(frozen=True)
class _Spans(Table):
    FIELDS = {"count": None, "spans": I64, "snapshots": I64}

    def fill(self, step: Step) -> Filled:
        spans: list[int] = []
        snapshots: list[int] = []
        row = 0
        assert isinstance(step.cache, PagedKVCache)
        for span in step.batch:
            state, own = step.cache.state_span(span.slot)
            spans += row, len(span.tokens), len(snapshots), *state
            snapshots += own
            row += len(span.tokens)
        arrays = {"spans": np.array(spans, np.int64), "snapshots": np.array(snapshots, np.int64)}
        return {"count": len(step.batch)} | arrays


def columns_from(rows: Rows, column: Operand) -> Rows:
    return Rows(rows.first + column, rows.stride)


class Strips:
    """Scratch whose columns lie in strips, so that a task goes through its tokens' in order.

    Whole rows are so far apart that each would cost a walk of the page tables.
    """

    def __init__(self, resources: Resources, columns: int, strip: int) -> None:
        self._scratch, self._strip = resources.scratch(columns), strip

    def rows(self, frame: Frame, column: Value) -> Rows:
        """From that column to the end of its strip."""
        within, first = column % self._strip, frame.scratch(self._scratch).first
        return Rows(first + (frame.tokens * (column - within) + within), self._strip)


class Input(NamedTuple):
    """Each token's, in scratch or in the log."""

    first: Array
    stride: Value

    def at(self, token: Operand) -> Array:
        return self.first + self.stride * token


class Stretch(NamedTuple):
    """Consecutive tokens of one page, for one part."""

    part: Value
    state: Array
    tokens: Value
    inputs: Sequence[Input]
    is_new: Value
    """Otherwise they are replayed: they have no rows, and need no results."""
    row: Value
    ends_page: Value


class Recurrence:
    def __init__(self, resources: Resources, parts: int, state: int, inputs: Sequence[int]) -> None:
        """A part's state, which fills whole cache lines, and each of its inputs, in floats."""
        self._parts, self._state, self._inputs = parts, state, inputs
        self._logged = padded(sum(inputs), LINE_FLOATS)
        self._spans = resources.table(_Spans())
        self._state_at, self._log_at = resources.recurrent(
            parts * state, parts * self._logged * LONGEST_DRAFT
        )

    def emit(
        self,
        frame: Frame,
        inputs_of: Callable[[Value], Sequence[Rows]],
        advance: Callable[[Stretch], None],
    ) -> None:
        """`inputs_of` gives a part's for all rows. A state begins as zeros."""
        code, table = frame.code, frame.table(self._spans)
        for_drafts = code.stack(F32, self._state)
        with frame.phase(table.integers["count"] * self._parts) as task:
            part, record = task % self._parts, task // self._parts * len(_SPAN)
            span = Record.at(table.arrays["spans"] + record, _SPAN).integers
            offset = frame.state_offset + self._state_at + part * self._state
            live, inputs = span["live"].pointer(F32) + offset, inputs_of(part)
            logs = self._logs(span["log"].pointer(F32) + frame.log_offset, part)
            replayed, certain, done = span["replayed"], span["certain"], Variable(code.value(0))
            self._load(live, span, offset)
            with code.repeat_while(lambda: done.value < replayed + span["tokens"]):
                first = done.value
                is_new, is_draft = first >= replayed, first >= certain
                end = is_draft.select(replayed + span["tokens"], is_new.select(certain, replayed))
                page = (span["position"] % PAGE_TOKENS + first) // PAGE_TOKENS
                page_end = (page + 1) * PAGE_TOKENS - span["position"] % PAGE_TOKENS
                done.value = end = end.minimum(page_end)
                row = span["row"] + first - replayed
                with code.when(first.equals(certain)):
                    copy(for_drafts, live, self._state)
                with code.when(is_draft), code.loop(0, end - first) as token:
                    for size, own, log in zip(self._inputs, inputs, logs, strict=True):
                        _copy_any(log[first - certain + token], own[row + token], size)
                state = is_draft.select(for_drafts.address, live.address).pointer(F32)
                given = [
                    Input(
                        is_new.select(own[row].address, log[first].address).pointer(F32),
                        is_new.select(code.value(own.stride), log.stride),
                    )
                    for own, log in zip(inputs, logs, strict=True)
                ]
                advance(Stretch(part, state, end - first, given, is_new, row, end.equals(page_end)))
                with code.when(end.equals(page_end)):
                    self._round(state, table.arrays["snapshots"][span["snapshots"] + page], offset)

    def _logs(self, layer: Array, part: Value) -> list[Rows]:
        """For each input, by draft."""
        first = layer + self._log_at + part * self._logged
        starts = accumulate(self._inputs[:-1], initial=0)
        return [Rows(first + start, self._parts * self._logged) for start in starts]

    def _load(self, live: Array, span: dict[str, Value], offset: Value) -> None:
        code, snapshot = live.code, span["snapshot"]
        with code.when(snapshot > 0), code.loop(0, self._state, code.lanes) as at:
            live[at] = from_bfloat16((snapshot.pointer(I16) + offset).vector(at))
        with code.when(span["position"].equals(0)), code.loop(0, self._state, code.lanes) as at:
            live[at] = code.floats(0)

    def _round(self, state: Array, snapshot: Value, offset: Value) -> None:
        code = state.code
        with code.loop(0, self._state, code.lanes) as at:
            halves = to_bfloat16(state.vector(at))
            state[at] = from_bfloat16(halves)
            with code.when(snapshot > 0):
                (snapshot.pointer(I16) + offset)[at] = halves


def _copy_any(target: Array, source: Array, size: int) -> None:
    if size == 1:
        target[0] = source[0]
    else:
        copy(target, source, size)
