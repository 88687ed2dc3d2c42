"""Gemma 4: one view in the image's proportions, as large as a budget of tokens allows."""

import math

from pydantic import PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Channels, Layout, Processor

_LOW_TOKENS = 70  # The smallest budget that it was trained with.


class Gemma4(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<|image|>"

    do_normalize: bool = False
    image_mean: Channels = (0, 0, 0)
    image_std: Channels = (1, 1, 1)
    patch_size: PositiveInt = 16
    pooling_kernel_size: PositiveInt = 3
    max_soft_tokens: PositiveInt = 280

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        cell = self.patch_size * self.pooling_kernel_size
        budget = min(self.max_soft_tokens, _LOW_TOKENS) if is_low else self.max_soft_tokens
        scale = math.sqrt(budget * cell**2 / math.prod(size))
        columns, rows = (min(max(1, math.floor(scale * side / cell)), budget) for side in size)
        text = f"<|image>{self.TOKEN}<image|>"
        return Layout(text, (columns * cell, rows * cell), (rows, columns))
