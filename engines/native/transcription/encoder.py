"""Runs an audio encoder on one window."""

import numpy as np
from numpy.typing import NDArray

from engines.models.encoder import AudioEncoder
from engines.native.encoders.stages import EncoderStages, EncoderWorkspace
from engines.native.executable import Executable
from engines.native.formats.format import BLOCK
from engines.native.ops.norms import Normalise
from engines.native.ops.subsampling import FRAMES, Subsampling
from engines.native.precision import Precisions
from engines.native.resources import Step
from engines.native.threads.job import StepJob
from engines.weights.blocks import Q8


class AudioProgram(EncoderStages):
    def __init__(self, encoder: AudioEncoder, precisions: Precisions) -> None:
        super().__init__(encoder.width, Q8, precisions)
        self.mels, self.positions = encoder.subsampling.mels, encoder.subsampling.positions.rows
        self.place(Subsampling, encoder.subsampling)
        for index, block in enumerate(encoder.blocks):
            self.place_block(block, encoder.naming, index)
        self.place(Normalise, encoder.last_norm)


class AudioWorkspace(EncoderWorkspace):
    def __init__(self, program: AudioProgram) -> None:
        super().__init__(program, program.positions)
        self._positions = np.arange(program.positions)
        spare = 2 + -(-BLOCK // program.mels)  # A row of inputs is read in whole blocks.
        self._frames = np.zeros((2 * program.positions + spare, program.mels), np.float32)

    def step_for(self, features: NDArray[np.float32], threads: int) -> Step:
        count = len(self._positions)
        self._frames[1 : 1 + 2 * count] = features
        return self.step([count], self._positions, threads, {FRAMES.name: self._frames})


class AudioRunner:
    def __init__(self, program: AudioProgram, executable: Executable) -> None:
        self._executable, self._workspace = executable, AudioWorkspace(program)
        self._job = StepJob(executable.records_in(self._workspace))

    def encode(self, features: NDArray[np.float32], threads: int) -> NDArray[np.float32]:
        """The states last until the next call."""
        with self._workspace.on(step := self._workspace.step_for(features, threads)):
            self._executable.run(self._job, step)
        return step.residual
