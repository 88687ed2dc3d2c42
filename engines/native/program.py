"""A description as a list of stages, with the place of each one's weights and state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engines.errors import UnsupportedModelError
from engines.models.description import Decoder
from engines.native.formats.dtypes import Formats
from engines.native.formats.format import BLOCK
from engines.native.ops.head import Head
from engines.native.ops.residual import Residual
from engines.native.resources import Resources
from engines.native.stage import Operation, Stage


@dataclass(frozen=True)
class PlacedStage:
    stage: Stage
    prefix: str
    """Of its tensors' names."""
    weight_offset: int
    state_offset: int


class Program:
    def __init__(self, decoder: Decoder, formats: Formats) -> None:
        if decoder.width % BLOCK:
            raise UnsupportedModelError.feature(
                f"a hidden size of {decoder.width} (no multiple of {BLOCK})"
            )
        self.decoder, self._formats = decoder, formats
        self.stages: list[PlacedStage] = []
        self.weight_bytes = 0
        self.page_bytes: dict[int | None, int] = {}
        """By window. The layers that have the same one share their pages."""
        self.kinds: dict[Stage, Stage] = {}
        for index, block in enumerate(decoder.blocks):
            for branch in (block.mixer, block.feed_forward):
                self._place(Residual, branch, decoder.naming.block.format(index))
        self._place(Head, decoder.head, "")

    def _place(
        self, kind: Callable[[Any, Resources], Operation], description: Any, prefix: str
    ) -> None:
        resources = Resources(self.decoder.width, lambda name: self._formats(prefix + name))
        stage = Stage.of(kind, description, resources)
        stage = self.kinds.setdefault(stage, stage)
        state_offset = 0
        if pages := stage.resources.state:
            state_offset = self.page_bytes.get(pages.window, 0)
            self.page_bytes[pages.window] = state_offset + pages.size
        self.stages.append(PlacedStage(stage, prefix, self.weight_bytes, state_offset))
        self.weight_bytes += stage.resources.weight_bytes
