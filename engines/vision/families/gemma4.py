"""Gemma 4: one view in the image's proportions, as large as a budget of tokens allows."""

from typing import Annotated

from pydantic import Field, PositiveInt

from engines.vision.decoding import Size
from engines.vision.library import image_processing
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
        pooled = self.pooling_kernel_size
        height, width = image_processing("gemma4").get_aspect_ratio_preserving_size(
            size[1], size[0], self.patch_size, budget * pooled**2, pooled
        )
        cell = self.patch_size * pooled
        text = f"<|image>{self.TOKEN}<image|>"
        return Layout(text, (width, height), (height // cell, width // cell))
