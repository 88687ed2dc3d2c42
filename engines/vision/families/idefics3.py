"""Idefics3 and SmolVLM: square tiles, each after its row and column, and then the whole image."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.library import image_processing
from engines.vision.processor import Layout, Pixels, Processor

_BORDER, _WHOLE = "<fake_token_around_image>", "<global-img>"
# What the published models have, by the side of their tiles.
_TILE_TOKENS, _TILES_A_SIDE = {364: 169, 384: 81, 512: 64}, 4


class _Bound(BaseModel, frozen=True):
    longest_edge: PositiveInt


def _line(row: int, columns: int, token: str) -> str:
    return "".join(f"{_BORDER}<row_{row + 1}_col_{n + 1}>{token}" for n in range(columns))


class Idefics3(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<image>"
    MARKUP = _WHOLE + "".join(_line(row, 6, "") for row in range(6))

    resample: Image.Resampling = Image.Resampling.LANCZOS
    size: _Bound | None = None
    max_image_size: _Bound = _Bound(longest_edge=512)
    do_image_splitting: bool = True
    image_seq_len: PositiveInt | None = None

    @property
    def most_view_tokens(self) -> int:
        return self.image_seq_len or _TILE_TOKENS.get(self._tile, 169)

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        side, whole = math.isqrt(self.most_view_tokens), f"{_BORDER}{_WHOLE}{self.TOKEN}{_BORDER}"
        if is_low:
            return Layout(whole, (self._tile, self._tile), (side, side))
        blank = np.broadcast_to(0, size[::-1])  # Only its shape is read.
        fitted = image_processing("idefics3").get_resize_output_image_size(blank, self._longest)
        _, rows, columns = self._tiler.get_number_of_image_patches(*blank.shape)
        lines = [_line(row, columns, self.TOKEN) for row in range(rows)]
        text = "\n".join([*lines, "", whole]) if lines else whole
        return Layout(text, fitted[::-1], (side, side), rows * columns + 1)

    def pieces(self, image: Image.Image) -> list[Pixels]:
        steps = dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "do_pad"), False)
        [pieces] = self._tiler(image, **steps)["pixel_values"]
        return [np.ascontiguousarray(piece.transpose(1, 2, 0)) for piece in pieces]

    def cutting_bytes(self, layout: Layout) -> int:
        return 24 * max(math.prod(layout.size), layout.view_count * self._tile**2)

    def shrinks(self, size: Size, layout: Layout) -> bool:
        is_squeezed = layout.view_count == 1 and max(size) > self._tile
        return is_squeezed or super().shrinks(size, layout)

    @property
    def _tile(self) -> int:
        return self.max_image_size.longest_edge

    @property
    def _longest(self) -> int:
        own = self.size.longest_edge if self.size else _TILES_A_SIDE * self._tile
        if not self.max_image_tokens:
            return own
        tiles = max(1, self.max_image_tokens // self.most_view_tokens - 1)
        return min(own, math.isqrt(tiles) * self._tile)

    @cached_property
    def _tiler(self) -> Any:
        return image_processing("idefics3").Idefics3ImageProcessorPil(
            size={"longest_edge": self._longest},
            max_image_size={"longest_edge": self._tile},
            do_image_splitting=self.do_image_splitting,
            resample=self.resample,
        )
