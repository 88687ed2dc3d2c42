"""Gemma 3: one square view, whatever the image's shape and the detail."""

import math
from typing import Any, ClassVar, Literal

from PIL.Image import Resampling
from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Layout, Processor


class _Sides(BaseModel, frozen=True):
    width: PositiveInt
    height: PositiveInt


class Gemma3(Processor, frozen=True):
    TOKEN = "<image_soft_token>"
    SPARE = ("<pad>",)
    PLACEHOLDER = "<start_of_image>"
    MARKUP = "<end_of_image>"
    SAVED_DEFAULTS: ClassVar[dict[str, Any]] = {"size": {"width": 224, "height": 224}}

    resample: Resampling = Resampling.BILINEAR
    size: _Sides = _Sides(width=896, height=896)
    do_pan_and_scan: Literal[False] = False
    image_seq_length: PositiveInt = 256

    @property
    def most_view_tokens(self) -> int:
        return self.image_seq_length

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        side = math.isqrt(self.image_seq_length)
        text = f"\n\n{self.PLACEHOLDER}{self.TOKEN}<end_of_image>\n\n"
        return Layout(text, (self.size.width, self.size.height), (side, side))
