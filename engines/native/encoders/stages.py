"""What an encoder's program and workspace add to any other's: pages that last for one layer."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from engines.cache.pages import pages_for
from engines.native.formats.format import padded
from engines.native.precision import Precisions
from engines.native.program import Stages
from engines.native.resources import CAPACITY_STEP, Step
from engines.native.workspace import Workspace
from engines.system.buffers import LINE, mapped
from engines.types import Span
from engines.weights.blocks import Scheme


class EncoderStages(Stages):
    def __init__(self, width: int, scheme: Scheme, precisions: Precisions) -> None:
        super().__init__(width, lambda _: scheme, precisions)

    @property
    def page_bytes(self) -> int:
        sizes = (pages.size for stage in self.kinds if (pages := stage.resources.pages))
        return padded(max(sizes, default=LINE), LINE)

    def workspace_bytes(self, tokens: int, texts: int = 1) -> int:
        """Roughly. The residual stream, its copy and attention's results are of about one size."""
        capacity = padded(tokens, CAPACITY_STEP)
        scratch = max(stage.resources.scratch_bytes.at(capacity) for stage in self.kinds)
        return (
            scratch + 3 * 4 * capacity * self.width + (pages_for(tokens) + texts) * self.page_bytes
        )


class EncoderWorkspace(Workspace):
    def __init__(self, program: EncoderStages, tokens: int, texts: int = 1) -> None:
        super().__init__(program, tokens)
        size = program.page_bytes
        self._memory = mapped((pages_for(tokens) + texts) * size)
        first = self._memory.ctypes.data
        self._pages = range(first, first + len(self._memory), size)
        self._first_pages = [0]

    def addresses(self, slot: int, window: int | None) -> "array[int]":
        return array("q", self._pages[self._first_pages[slot] : self._first_pages[slot + 1]])

    def clear(self) -> None:
        """A value that is not finite would spread from a page's unused places to later texts."""
        self._memory[:] = 0

    def step(
        self,
        lengths: Sequence[int],
        positions: NDArray[np.int64],
        threads: int,
        rows: Mapping[str, NDArray[np.float32]] = {},
    ) -> Step:
        """For texts whose embeddings are the first rows of `residual`. It ends the last step."""
        self._first_pages = [0, *accumulate(map(pages_for, lengths))]
        if sum(lengths) > self.capacity or self._first_pages[-1] > len(self._pages):
            raise IndexError("the texts do not fit the workspace")
        batch = [Span(slot, 0, range(length), 0) for slot, length in enumerate(lengths)]
        return Step(batch, positions, self.residual[: sum(lengths)], self, threads, rows)
