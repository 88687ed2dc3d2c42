"""Copies the residual stream out between two blocks, for drafters that read hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel, Record
from engines.native.compiler.jit import address_of
from engines.native.compiler.math import copy
from engines.native.compiler.store import KernelStore
from engines.native.compiler.values import F32, I64
from engines.native.program import Program
from engines.native.targets.target import Target
from engines.native.threads.tasks import Tasks

_RECORD = {"function": None, "source": F32, "out": F32, "rows": None, "stride": None}


@dataclass(frozen=True)
class _CopyRows(Kernel):
    PARAMETERS = {"cursor": I64, "record": I64}

    width: int

    def emit(self, code: Code) -> None:
        record = Record.at(code.arrays["record"], _RECORD)
        with Tasks(code.arrays["cursor"]).phase(record.integers["rows"]) as row:
            out = record.arrays["out"] + row * record.integers["stride"]
            copy(out, record.arrays["source"] + row * self.width, self.width)


class HiddenRows:
    """A stage for each of `layers`, which copies the stream after that many blocks."""

    def __init__(
        self, layers: Sequence[int], program: Program, target: Target, store: KernelStore
    ) -> None:
        if not all(0 <= layer < len(program.block_starts) for layer in layers):
            raise IndexError("the model has no such layer")
        self._places = [program.block_starts[layer] for layer in layers]
        self._function = address_of(_CopyRows(program.width), target, store)
        self._records = np.zeros((len(layers), len(_RECORD)), np.int64)

    def among(self, stages: Sequence[int], needed: int) -> list[int]:
        """The records of a job: the first `needed` stages, any more that it needs, and its own."""
        job = [*stages[: max(needed, *self._places)]]
        records = (record.ctypes.data for record in self._records)
        for place, record in sorted(zip(self._places, records, strict=True), reverse=True):
            job.insert(place, record)
        return job

    def begin(self, residual: NDArray[np.float32]) -> NDArray[np.float32]:
        """What the step will fill, as [tokens, layers, width]."""
        tokens, width = residual.shape
        out = np.empty((tokens, len(self._records), width), np.float32)
        source, first = residual.ctypes.data, out.ctypes.data
        for number, record in enumerate(self._records):
            record[:] = self._function, source, first + 4 * width * number, tokens, out[0].size
        return out
