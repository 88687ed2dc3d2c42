"""A decoder that attends to an encoder's states, and its cache, in which nothing is shared."""

from array import array
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from engines.cache.pages import pages_for
from engines.models.description import Decoder
from engines.native.formats.format import PANEL, padded
from engines.native.ops.embedding import Embedding, embedding_shapes
from engines.native.ops.head import Head
from engines.native.precision import Precisions
from engines.native.program import CachingStages
from engines.native.resources import LOGITS, Step
from engines.native.workspace import Workspace
from engines.system.buffers import LINE, aligned, mapped
from engines.types import Batch
from engines.weights.blocks import Q8
from engines.weights.conversion import Conversion


class DecoderProgram(CachingStages):
    """Its head has no sketch: each step needs all of the probabilities."""

    def __init__(self, decoder: Decoder, precisions: Precisions) -> None:
        super().__init__(decoder.width, lambda _: Q8, precisions)
        self.decoder, self.tables = decoder, embedding_shapes(decoder)
        for index, block in enumerate(decoder.blocks):
            self.place_block(block, decoder.naming, index)
        self.place(Head, decoder.head)

    @property
    def slot_pages(self) -> dict[int | None, tuple[int, int]]:
        """Their number and size: for its own tokens, and by the count of the encoder's states."""
        return {
            states: (pages_for(states or self.decoder.context), padded(size, LINE))
            for states, size in self.page_bytes.items()
        }

    @property
    def slot_bytes(self) -> int:
        return sum(count * size for count, size in self.slot_pages.values())

    def workspace_bytes(self) -> int:
        rows = self.decoder.context
        return max(stage.resources.scratch_bytes.at(rows) for stage in self.kinds)


class DecoderWorkspace(Workspace):
    def __init__(self, program: DecoderProgram, conversion: Conversion, slots: int) -> None:
        super().__init__(program, program.decoder.context)
        self._embedding = Embedding(program.decoder, conversion)
        self._logits_width = padded(program.decoder.head.vocab_size, PANEL)
        self._memory = mapped(slots * program.slot_bytes, is_huge=True)
        self._pages, start = dict[tuple[int, int | None], "array[int]"](), self._memory.ctypes.data
        for slot in range(slots):
            for states, (count, size) in program.slot_pages.items():
                self._pages[slot, states] = array("q", range(start, start + count * size, size))
                start += count * size

    def addresses(self, slot: int, window: int | None) -> "array[int]":
        return self._pages[slot, window]

    def step(self, batch: Batch, threads: int, rows: Mapping[str, NDArray[np.float32]]) -> Step:
        tokens = [token for span in batch for token in span.tokens]
        places = [span.start + n for span in batch for n in range(len(span.tokens))]
        self._embedding.look_up(tokens, places, residual := self.residual[: len(tokens)])
        count, width = sum(span.logit_rows for span in batch), self._logits_width
        logits = aligned(count * width, np.float32).reshape(count, width)
        positions = np.array(places, np.int64)
        return Step(batch, positions, residual, self, threads, {LOGITS: logits, **rows})
