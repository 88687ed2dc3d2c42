"""Gemma 4: one view in the image's proportions, as large as a budget of tokens allows."""

import math
from typing import Annotated

from pydantic import Field, PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Channels, Layout, Processor

_BUDGETS = (70, 140, 280, 560, 1120)  # Those that it was trained with.


class Gemma4(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<|image|>"
    MARKUP = "<|image><image|>"

    do_normalize: bool = False
    image_mean: Channels = (0, 0, 0)
    image_std: Channels = (1, 1, 1)
    patch_size: PositiveInt = 16
    pooling_kernel_size: PositiveInt = 3
    max_soft_tokens: Annotated[PositiveInt, Field(le=_BUDGETS[-1])] = 280

    @property
    def most_view_tokens(self) -> int:
        if not self.max_image_tokens:
            return self.max_soft_tokens
        return max((b for b in _BUDGETS if b <= self.max_image_tokens), default=_BUDGETS[0])

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        budget = min(self.most_view_tokens, _BUDGETS[0]) if is_low else self.most_view_tokens
        cell = self.patch_size * self.pooling_kernel_size
        scale = math.sqrt(budget * cell**2 / math.prod(size))
        columns, rows = (int(scale * side / cell) for side in size)
        if not (columns and rows):  # It is too thin for one line of cells, so it is squeezed.
            columns, rows = (budget, 1) if size[0] > size[1] else (1, budget)
        text = f"<|image>{self.TOKEN}<image|>"
        return Layout(text, (columns * cell, rows * cell), (rows, columns))
