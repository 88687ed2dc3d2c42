"""Qwen3-VL and Qwen3.5: one view, as near to the image's own size as its bounds allow."""

import math

from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Channels, Layout, Processor

_LOW_TOKENS = 256


class _Areas(BaseModel, frozen=True):
    """In pixels, whatever their names say."""

    shortest_edge: PositiveInt = 3136
    longest_edge: PositiveInt = 1_003_520


class Qwen(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<|image_pad|>"
    FRAME = ("<|vision_start|>", "<|vision_end|>")

    image_mean: Channels = (0.48145466, 0.4578275, 0.40821073)
    image_std: Channels = (0.26862954, 0.26130258, 0.27577711)
    size: _Areas = _Areas()
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None
    patch_size: PositiveInt = 14
    merge_size: PositiveInt = 2

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        cell, area = self.patch_size * self.merge_size, math.prod(size)
        least, most = (
            self.min_pixels or self.size.shortest_edge,
            self.max_pixels or self.size.longest_edge,
        )
        if is_low:
            most = min(most, _LOW_TOKENS * cell**2)
            least = min(least, most // 4)
        columns, rows = (round(side / cell) for side in size)
        if columns * rows * cell**2 > most:
            shrink = math.sqrt(area / most)
            columns, rows = (max(1, math.floor(side / shrink / cell)) for side in size)
        elif columns * rows * cell**2 < least:
            grow = math.sqrt(least / area)
            columns, rows = (math.ceil(side * grow / cell) for side in size)
        if min(columns, rows) == 1:  # A strip cannot get thinner, so it gets shorter.
            columns, rows = (min(count, max(1, most // cell**2)) for count in (columns, rows))
        return Layout(self.TOKEN, (columns * cell, rows * cell), (rows, columns))
