"""Runs a vision encoder on one view, a stage at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.models.description import Attention
from engines.models.encoder import Merger, VisionEncoder
from engines.native.encoders.stages import EncoderStages, EncoderWorkspace
from engines.native.executable import Executable
from engines.native.formats.format import padded
from engines.native.ops import images
from engines.native.precision import Precisions
from engines.native.resources import Step
from engines.native.threads.job import StepJob
from engines.system.buffers import aligned
from engines.types import EncodedView, View
from engines.weights.blocks import Q8
from engines.weights.conversion import Conversion
from engines.weights.tables import MappedTable


class VisionProgram(EncoderStages):
    def __init__(self, encoder: VisionEncoder, precisions: Precisions) -> None:
        super().__init__(encoder.width, Q8, precisions)
        self.encoder, places, early = encoder, encoder.places, dict(encoder.early_mergers)
        rows = (2, places.side) if places.by_axis else (places.side**2,)
        self.tables = {places.name: (*rows, encoder.width)}
        self.results: dict[int, int] = {}
        """Which of an encoded view's layers each merger's stage makes."""
        self.place(images.Patches, encoder.patches)
        for index, block in enumerate(encoder.blocks):
            self.place_block(block, encoder.naming, index)
            if index in early:
                self._place_merger(early[index], 1 + len(self.results))
        self._place_merger(encoder.merger, 0)

    def _place_merger(self, merger: Merger, result: int) -> None:
        self.results[len(self.stages)] = result
        self.place(images.Merger, (merger, self.encoder.merged_side**2, self.encoder.out_width))


class VisionRunner:
    def __init__(
        self,
        conversion: Conversion,
        program: VisionProgram,
        executable: Executable,
        threads: int,
        *,
        is_read_whole: bool,
    ) -> None:
        self.is_read_whole = is_read_whole
        self._program, self._executable, self._threads = program, executable, threads
        self._steps = ViewSteps(conversion, program)

    def encode(self, view: View) -> Iterator[EncodedView | None]:
        program, width = self._program, self._program.encoder.out_width
        workspace, step = self._steps.begin(view, self._threads)
        merged = step.rows[images.MERGED.name]
        encoded = np.empty((len(program.results), len(merged), width), np.float32)
        with workspace.on(step):
            for number, record in enumerate(self._executable.records_in(workspace)):
                yield None
                self._executable.pool.run(StepJob([record]), self._threads)
                if number in program.results:
                    encoded[program.results[number]] = merged[:, :width]
        yield encoded


class ViewSteps:
    def __init__(self, conversion: Conversion, program: VisionProgram) -> None:
        self._program, self._encoder = program, program.encoder
        [(name, shape)] = program.tables.items()
        self._places = MappedTable(conversion, name, shape)

    def begin(self, view: View, threads: int) -> tuple[EncoderWorkspace, Step]:
        encoder, tokens = self._encoder, math.prod(view.grid)
        grid = rows, columns = [count * encoder.merged_side for count in view.grid]
        if view.pixels.shape != (rows * encoder.patches.size, columns * encoder.patches.size, 3):
            raise ValueError("the sizes in its preprocessor's config do not fit its config.json")
        workspace = EncoderWorkspace(self._program, rows * columns)
        places = self._in_squares(np.indices(grid).transpose(1, 2, 0))
        workspace.residual[: len(places)] = self._position_embeddings(places, grid)
        merged = aligned(tokens * padded(encoder.out_width), np.float32).reshape(tokens, -1)
        merged[:] = 0
        given = {images.PIXELS.name: self._pixels(view), images.MERGED.name: merged}
        return workspace, workspace.step([len(places)], self._turned_by(places), threads, given)

    def _in_squares(self, patches: NDArray[Any]) -> NDArray[Any]:
        """From [rows, columns, ...] to a row for each, with those of one token together."""
        side, (rows, columns) = self._encoder.merged_side, patches.shape[:2]
        squares = patches.reshape(rows // side, side, columns // side, side, -1)
        return squares.swapaxes(1, 2).reshape(rows * columns, -1)

    def _pixels(self, view: View) -> NDArray[np.float32]:
        patches, (height, width, _) = self._encoder.patches, view.pixels.shape
        size = patches.size
        cut = view.pixels.reshape(height // size, size, width // size, 3 * size).swapaxes(1, 2)
        levels = self._in_squares(cut)
        pixels = np.zeros((len(levels), padded(levels.shape[1])), np.float32)
        mean, deviation = np.tile(np.array([view.mean, view.deviation], np.float32), size**2)
        scale, shift = patches.rescaled
        pixels[:, : levels.shape[1]] = (levels - mean) * (np.float32(scale) / deviation) + shift
        return pixels

    def _position_embeddings(
        self, places: NDArray[np.int64], grid: list[int]
    ) -> NDArray[np.float32]:
        side, table = self._encoder.places.side, self._places
        if self._encoder.places.by_axis:
            return table[places[:, 1]] + table[side + places[:, 0]]
        if grid == [side, side]:
            return table[places @ (side, 1)]
        exact = places * ((side - 1) / np.maximum(np.subtract(grid, 1), 1))
        total = np.zeros((len(places), self._encoder.width), np.float32)
        for corner in np.ndindex(2, 2):
            near = exact.astype(np.int64) + corner
            share = (1 - abs(exact - near)).prod(axis=1, keepdims=True).astype(np.float32)
            total += table[np.minimum(near, side - 1) @ (side, 1)] * share
        return total

    def _turned_by(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """A patch's row for the first half of RoPE's frequencies, and its column for the rest."""
        attention = self._encoder.blocks[0].mixer.body
        assert isinstance(attention, Attention)
        return places.repeat(attention.heads.dim // 4, axis=1) if attention.rope else places[:, 0]
