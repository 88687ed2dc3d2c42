"""Hands a step's queries to the compiled sampler, and reads its answers."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.generation.sampling import GROUP, Draw, Query, Ranking, Sampled
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import address_of, function_of
from engines.native.compiler.math import LOG2_E
from engines.native.compiler.store import KernelStore
from engines.native.compiler.values import I64
from engines.native.formats.format import PANEL, padded
from engines.native.sampling.kernel import SamplingStage
from engines.native.sampling.records import ANSWER, LARGEST, QUERY, QUERY_FLOATS, STAGE, room_size
from engines.native.targets.target import Target
from engines.system.buffers import aligned
from engines.types import Logits

KEPT_ROWS = 32
"""Memory for so many rows stays from step to step, since new pages are slow to touch."""

_QUERY = struct.Struct(f"{len(QUERY)}q{len(QUERY_FLOATS)}f")
_ANSWER = struct.Struct("3i3f")
_IS_READY, _COUNT, _QUERIES = map(list(STAGE).index, ("is_ready", "count", "queries"))
_NO_DRAW = (0,) * 10 + (1, 1, LARGEST, 1)


class CompiledSampler:
    """For one step at a time: `reset`, start the job, `ask`, finish the job, `answers`."""

    def __init__(self, vocab_size: int, target: Target, store: KernelStore | None = None) -> None:
        self._size, self._groups = vocab_size, -(-vocab_size // GROUP)
        function = address_of(SamplingStage(), target, store)
        self._stage = aligned(len(STAGE), np.int64)
        self._stage[:] = function, 0, 0, 0, vocab_size
        self.record: int = self._stage.ctypes.data
        self._publish = function_of(Publish(), target, store, is_brief=True)
        self._rooms: dict[int, NDArray[np.float32]] = {}
        self._in_use: list[NDArray[Any]] = []
        self._samples: list[Sampled] = []
        self._best: dict[int, NDArray[np.int32]] = {}
        self._answers = np.zeros(0, np.int32)

    def reset(self) -> None:
        self._stage[_IS_READY] = 0

    def ask(self, queries: Sequence[Query], rows: Sequence[Logits]) -> None:
        """`rows` has each one's logits, with the head's padding. They may yet be computed."""
        self._in_use, self._samples, self._best = [], [], {}
        self._answers = np.zeros(len(queries) * len(ANSWER), np.int32)
        table, answers = np.empty(len(queries) * _QUERY.size, np.uint8), self._hold(self._answers)
        for number, ((_, draw, ranking, _), logits) in enumerate(zip(queries, rows, strict=True)):
            source = self._hold(logits, np.float32, padded(self._size, PANEL))
            drawn_from = aligned(len(logits), np.float32) if draw and ranking else logits
            target = source if drawn_from is logits else self._hold(drawn_from)
            _QUERY.pack_into(
                table.data,
                number * _QUERY.size,
                source,
                self._hold(self._room(number, draws=bool(draw))),
                answers + number * _ANSWER.size,
                *(self._ranking_fields(ranking, number) if ranking else (0, 0, 0)),
                *(self._draw_fields(draw, target) if draw else _NO_DRAW),
            )
            self._samples.append(Sampled(logits[: self._size], drawn_from[: self._size]))
        self._stage[_COUNT], self._stage[_QUERIES] = len(queries), self._hold(table)
        self._publish(self.record + 8 * _IS_READY)

    def answers(self) -> list[Sampled]:
        samples, answers = self._samples, _ANSWER.iter_unpack(self._answers.data)
        for number, (token, is_damaged, listed, share, top, total) in enumerate(answers):
            sample = samples[number]
            sample.token, sample.is_finite, sample.probability = token, not is_damaged, share
            if number in self._best and not is_damaged:
                sample.log_total = top + math.log(total)
                sample.best = self._best[number][:listed].tolist()
        if len(samples) > KEPT_ROWS:
            self._in_use, self._samples = [], []
        return samples

    def _room(self, number: int, *, draws: bool) -> NDArray[np.float32]:
        if (room := self._rooms.get(number)) is None:
            room = aligned(room_size(self._size, draws=draws), np.float32)
            if draws and number < KEPT_ROWS:
                self._rooms[number] = room
        return room

    def _ranking_fields(self, ranking: Ranking, number: int) -> tuple[int, ...]:
        most = min(ranking.most, self._size)
        self._best[number] = np.zeros(most, np.int32)
        return (
            self._hold(ranking.listed, np.bool_, self._size),
            most,
            self._hold(self._best[number]),
        )

    def _draw_fields(self, draw: Draw, drawn_from: int) -> tuple[float, ...]:
        sampling, noise, allowed, repeated, biased, biases = draw
        races, floats = (0, 0, 0), (LOG2_E, 1.0, LARGEST)
        if noise is not None:
            first = self._hold(noise, np.float32, max(GROUP, self._groups))
            top_k = sampling.top_k if 0 < sampling.top_k < self._size else 0
            races = first, first + 4 * (len(noise) - GROUP), top_k
            temperature, min_p = sampling.temperature, sampling.min_p
            distance = min(abs(temperature * math.log(min_p)), LARGEST) if min_p else LARGEST
            floats = LOG2_E / temperature, sampling.top_p, distance
        return (
            self._hold(allowed, np.bool_, self._groups * GROUP),
            drawn_from,
            *races,
            len(repeated) and self._hold(repeated, np.int32),
            len(repeated),
            len(biased) and self._hold(biased, np.int32),
            len(biased) and self._hold(biases, np.float32, len(biased)),
            len(biased),
            *floats,
            min(sampling.repetition_penalty, LARGEST),
        )

    def _hold(self, array: NDArray[Any], dtype: type | None = None, least: int = 0) -> int:
        """Its address, which stays good for the step. The kernel checks no bounds."""
        if len(array) < least or (
            dtype and not (array.dtype == dtype and array.flags.c_contiguous)
        ):
            raise IndexError("an array of a query is too short, or of another type")
        self._in_use.append(array)
        return array.ctypes.data


@dataclass(frozen=True)
class Publish(Kernel):
    """Sets a flag, so that whoever sees it also sees all that was written before."""

    PARAMETERS = {"flag": I64}

    def emit(self, code: Code) -> None:
        code.arrays["flag"].atomic("xchg", 0, 1)
