"""Attention over a paged fp16 cache, for a run of one sequence's tokens and one group of heads.

A page has, for each layer and group, keys as [dimension, position] and values the other way round.
Pages are dealt to a fixed number of parts, so that threads can share one token's work and the sums
still have one order, whatever else is in the step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from engines.native.code import (
    F16,
    F32,
    I16,
    I32,
    POINTER,
    Array,
    Code,
    Value,
    Variable,
    vector,
)
from engines.native.cpu import InstructionSet
from engines.native.kernels.activations import PackedRow, Values, normalised
from engines.native.kernels.arithmetic import LOG2_E, exp2, multiply_add
from engines.native.kernels.half_products import Rows, accumulate
from engines.onnx.fused.architecture import Architecture

PAGE_TOKENS = 64
PARTS = 4
RUN_TOKENS = 32
RUN_FIELDS = 4
_LOWEST = -1e30
_LARGEST_HALF = 65504


def partial_size(model: Architecture, isa: InstructionSet) -> int:
    """A head's state in one part: the weighted values, the weights' sums, and the top score."""
    return model.head_dim + 2 * isa.lanes


@dataclass(frozen=True)
class Run:
    first: Value
    """The first token's row in the step."""
    count: Value
    position: Value
    pages: Array


class Attention:
    def __init__(self, code: Code, model: Architecture, isa: InstructionSet, layer: Value) -> None:
        self._code, self._model, self._isa, self._layer = code, model, isa, layer
        self._size, self._group = model.head_dim, model.heads // model.kv_heads
        self._state_size = partial_size(model, isa)
        self._sums_at, self._top_at = self._size, self._size + isa.lanes
        self._rows = code.integers["tokens"] * self._group

    def run(self, index: Value) -> Run:
        fields = self._code.arrays["runs"] + index * RUN_FIELDS
        return Run(fields[0], fields[1], fields[2], self._code.arrays["pages"] + fields[3])

    def store(self, run: Run, group: Value, weights: Callable[[str], Array]) -> None:
        """Rotates the queries and keys, and puts the keys and values in the cache."""
        code, model, size = self._code, self._model, self._size
        key, halves = code.scratch(F32, size), code.scratch(F16, size)
        with code.loop(0, run.count) as index:
            token, position = run.first + index, run.position + index
            qkv = code.arrays["wide"] + token * ((model.heads + 2 * model.kv_heads) * size)
            with code.loop(0, self._group) as head:
                query = self._query(group, token * self._group + head)
                source = qkv + (group * self._group + head) * size
                self._rotate(source, query, position, weights, "q_norm", LOG2_E / math.sqrt(size))
            self._rotate(qkv + (group + model.heads) * size, key, position, weights, "k_norm", 1)
            keys, place = self._page(run, position // PAGE_TOKENS, group), position % PAGE_TOKENS
            value = qkv + (group + model.heads + model.kv_heads) * size
            with code.loop(0, size, code.lanes) as at:
                halves[at] = _as_halves(key.vector(at))
                keys[(place + PAGE_TOKENS) * size + at] = _as_halves(value.vector(at))
            with code.loop(0, size) as at:
                keys.of(I16)[at * PAGE_TOKENS + place] = halves.of(I16)[at]

    def attend(self, run: Run, group: Value, part: Value, window: Value) -> None:
        code, size, most = self._code, self._size, self._isa.tile_rows
        first, rows = run.first * self._group, run.count * self._group
        queries = Rows(self._query(group, first), size)
        states = Rows(self._state(group, part, first), self._state_size)
        scores = Rows(code.scratch(F32, most * PAGE_TOKENS), PAGE_TOKENS)
        start = (run.position + 1 - window).at_least(0) // PAGE_TOKENS
        end = (run.position + run.count + (PAGE_TOKENS - 1)) // PAGE_TOKENS
        with code.when(part < end), code.loop(0, rows) as row:
            states[row].clear(self._top_at)
            states[row][self._top_at] = _LOWEST
        with code.loop(start + (part - start) % PARTS, end, PARTS) as page:
            keys = Rows(self._page(run, page, group), PAGE_TOKENS)
            values = Rows(keys[size], size)
            upcoming = self._page(run, (page + PARTS).at_most(end - 1), group)
            origin = run.position - page * PAGE_TOKENS
            with code.loop(0, rows, most) as row:
                count = (rows - row).at_most(most)
                scores[0].clear(count * PAGE_TOKENS)
                accumulate(count, most, scores, queries + row, keys, size, values[0])
                with code.loop(0, count) as n:
                    place = origin + (row + n) // self._group
                    self._soften(scores[n], states[row + n], place, window)
                # Whatever lies beyond the last row's own position may be NaN.
                written = (origin + (row + count - 1) // self._group + 1).at_most(PAGE_TOKENS)
                accumulate(count, most, states + row, scores, values, written, upcoming)

    def merge(self, token: Value, position: Value, packed: PackedRow) -> None:
        code, size = self._code, self._size
        parts = (position // PAGE_TOKENS + 1).at_most(PARTS)
        sums = code.scratch(F32, self._top_at)
        with code.loop(0, self._model.heads) as head:
            group, row = head // self._group, token * self._group + head % self._group
            top = Variable(code.constant(_LOWEST, F32))
            with code.loop(0, parts) as part:
                top.value = top.value.at_least(self._state(group, part, row)[self._top_at])
            offsets = range(0, self._top_at, code.lanes)
            sums.clear(self._top_at)
            with code.loop(0, parts) as part:
                state = self._state(group, part, row)
                share = exp2(state[self._top_at] - top.value)
                for at in offsets:
                    sums[at] = multiply_add(state.vector(at), share, sums.vector(at))
            inverse = code.constant(1, F32) / sums.vector(self._sums_at).fold(Value.__add__)
            packed.put(head * size, size, lambda at: sums.vector(at) * inverse)

    def _soften(self, scores: Array, state: Array, place: Value, window: Value) -> None:
        """Turns scores into weights, and rescales the state to the new top score."""
        code, offsets = self._code, range(0, PAGE_TOKENS, self._code.lanes)
        lanes = Value(code, vector(I32, code.lanes)(list(range(code.lanes))))
        ages = [(place - at).cast("trunc", I32) - lanes for at in offsets]
        seen = [(age > -1) & (age < window.cast("trunc", I32)) for age in ages]
        masked = [s.choose(scores.vector(at), _LOWEST) for s, at in zip(seen, offsets, strict=True)]
        before = state[self._top_at]
        top = reduce(Value.at_least, masked).fold(Value.at_least).at_least(before)
        weights = [s.choose(exp2(m - top), 0) for s, m in zip(seen, masked, strict=True)]
        for at, weight in zip(offsets, weights, strict=True):
            scores[at] = weight
        with code.when(top > before):
            shrink = exp2(before - top)
            for at in range(0, self._top_at, code.lanes):
                state[at] = state.vector(at) * shrink
        state[self._sums_at] = reduce(Value.__add__, weights, state.vector(self._sums_at))
        state[self._top_at] = top

    def _rotate(
        self,
        source: Array,
        target: Array,
        position: Value,
        weights: Callable[[str], Array],
        norm: str,
        gain: float,
    ) -> None:
        code, half = self._code, self._size // 2
        values: Values = source.vector
        if self._model.qk_norm:
            values = normalised(code, source, weights(norm), self._size, self._model.norm_epsilon)
        turns = weights("rotary").of(I32)[0] > 0
        with code.loop(0, half, code.lanes) as at:
            cos = turns.choose(code.arrays["cos"].vector(position * half + at), 1) * gain
            sin = turns.choose(code.arrays["sin"].vector(position * half + at), 0) * gain
            low, high = values(at), values(at + half)
            target[at], target[at + half] = low * cos - high * sin, high * cos + low * sin

    def _page(self, run: Run, index: Value, group: Value) -> Array:
        start = Array(self._code, run.pages.of(POINTER)[index].raw, F16)
        return start + (self._layer * self._model.kv_heads + group) * (2 * PAGE_TOKENS * self._size)

    def _query(self, group: Value, row: Value) -> Array:
        return self._code.arrays["queries"] + (group * self._rows + row) * self._size

    def _state(self, group: Value, part: Value, row: Value) -> Array:
        index = (group * PARTS + part) * self._rows + row
        return self._code.arrays["partials"] + index * self._state_size


def _as_halves(values: Value) -> Value:
    return values.at_least(-_LARGEST_HALF).at_most(_LARGEST_HALF).cast("fptrunc", F16)
