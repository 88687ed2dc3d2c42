"""Runs some texts through a model at q8, to see what each matrix gets as its inputs.

It takes all texts through one stage before it converts the next, so the model need not fit in
memory at eight bits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from engines.models.description import Decoder
from engines.native.compiler.jit import address_of
from engines.native.convert import converted_stage
from engines.native.formats.dtypes import DTYPES
from engines.native.kernels.activations import dequantized, written_rows
from engines.native.ops.head import LOGITS
from engines.native.program import Program
from engines.native.resources import Scratch, Step
from engines.native.rounding.rounder import CalibratedRounder
from engines.native.steps import Steps
from engines.native.targets.target import Target
from engines.native.tensors import Matrix, Rounder
from engines.native.threads.pool import shared_pool
from engines.native.workspace import Workspace
from engines.system.buffers import mapped
from engines.system.cores import default_threads
from engines.types import STEP_TOKENS, Span
from engines.weights.checkpoint import TensorNames

_HEAD_ROWS = 128


def calibration_program(decoder: Decoder) -> Program:
    return Program(decoder, DTYPES["q8"], "fp16")


class Calibration:
    def __init__(
        self,
        checkpoint: TensorNames,
        decoder: Decoder,
        folder: Path,
        texts: Sequence[list[int]],
        target: Target,
    ) -> None:
        """`folder` has the embedding by the time that `rounders` is called."""
        self._checkpoint, self._folder, self._texts, self._target = (
            checkpoint,
            folder,
            texts,
            target,
        )
        self._program = calibration_program(decoder)
        self._workspace = Workspace(self._program, STEP_TOKENS)

    def rounders(self, number: int) -> Mapping[str, Rounder]:
        """Runs that stage. Call it for each in turn."""
        placed, workspace = self._program.stages[number], self._workspace
        resources = placed.stage.resources
        weights = mapped(resources.weight_bytes)
        for offset, data in converted_stage(self._checkpoint, placed, {}):
            weights[offset : offset + len(data)] = data
        job = workspace.job(placed, address_of(placed.stage, self._target), weights)
        seen: dict[Matrix, list[NDArray[np.uint8]]] = {matrix: [] for matrix in resources.inputs}
        for step in self._steps:
            for scratch in resources.inputs.values():
                self._bytes(scratch)[:] = 0
            with workspace.on(step):
                shared_pool(self._target).run(job, step.threads)
            for matrix, scratch in resources.inputs.items():
                seen[matrix].append(self._records(matrix, scratch, len(step.positions)))
        # Only now, since NumPy's threads spin after a product, on the cores that a step needs.
        rounders: dict[str, Rounder] = {}
        for matrix, records in seen.items():
            rounder = CalibratedRounder(map(dequantized, records), matrix.inputs, self._target)
            rounders |= dict.fromkeys(matrix.source.tensors, rounder)
        return rounders

    def _records(self, matrix: Matrix, scratch: Scratch, tokens: int) -> NDArray[np.uint8]:
        """All experts share one rounder, and a sample of their rows is enough."""
        rows = written_rows(self._bytes(scratch), matrix.blocks, matrix.arithmetic, self._target)
        return rows[:: max(1, len(rows) // tokens)].copy()

    def _bytes(self, scratch: Scratch) -> NDArray[np.uint8]:
        offset, rows = scratch.offset.at(STEP_TOKENS), scratch.rows.at(STEP_TOKENS)
        return self._workspace.scratch[offset:][: 4 * scratch.width * rows]

    @cached_property
    def _steps(self) -> list[Step]:
        """They share the room for their logits, which nobody reads."""
        steps, maker = [], Steps(self._folder, self._program, len(self._texts))
        maker.cache.wants_snapshot = lambda slot, page: False
        for slot, tokens in enumerate(self._texts):
            room = np.empty((len(tokens), self._program.decoder.width), np.float32)
            span = Span(slot, 0, tokens, min(_HEAD_ROWS, len(tokens)))
            steps.append(maker.begin([span], room, default_threads()))
        logits = max((step.rows[LOGITS] for step in steps), key=len)
        return [replace(step, rows={**step.rows, LOGITS: logits}) for step in steps]
