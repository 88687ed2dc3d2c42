"""Idefics3 and SmolVLM: square tiles, each after its row and column, and then the whole image."""

import math
from typing import Any, ClassVar

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Layout, Pixels, Processor

_BORDER, _WHOLE = "<fake_token_around_image>", "<global-img>"
# What the published models have, by the side of their tiles.
_TILE_TOKENS, _TILES_A_SIDE = {364: 169, 384: 81, 512: 64}, 4
_LONGEST_SIDE = 4096  # transformers' own bound.


class _Bound(BaseModel, frozen=True):
    longest_edge: PositiveInt


def _line(row: int, columns: int, token: str) -> str:
    return "".join(f"{_BORDER}<row_{row + 1}_col_{n + 1}>{token}" for n in range(columns))


def _with_long_side(size: Size, long: int, *, step: int = 1) -> Size:
    """The other side is cut to whole pixels, and then raised to a multiple of `step`."""
    ratio, is_wide = size[0] / size[1], size[0] >= size[1]
    short = int(long / ratio if is_wide else long * ratio)  # transformers' rounding, to the bit.
    short = max(1, short + -short % step)
    return (long, short) if is_wide else (short, long)


class Idefics3(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<image>"
    MARKUP = _WHOLE + "".join(_line(row, 6, "") for row in range(6))
    SAVED_DEFAULTS: ClassVar[dict[str, Any]] = {
        "size": {"longest_edge": 4 * 364},
        "max_image_size": {"longest_edge": 364},
    }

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
        fitted = _with_long_side(size, self._longest, step=2)
        if max(fitted) > _LONGEST_SIDE:
            fitted = _with_long_side(fitted, _LONGEST_SIDE)
        columns, rows = self._tiles_of(fitted)
        if rows * columns == 1:
            return Layout(whole, fitted, (side, side))
        lines = [_line(row, columns, self.TOKEN) for row in range(rows)]
        return Layout("\n".join([*lines, "", whole]), fitted, (side, side), rows * columns + 1)

    def pieces(self, image: Image.Image) -> list[Pixels]:
        tile, (columns, rows) = self._tile, self._tiles_of(image.size)
        image = image.resize((columns * tile, rows * tile), self.resample)
        corners = [(tile * n, tile * row) for row in range(rows) for n in range(columns)]
        tiles = [np.asarray(image.crop((x, y, x + tile, y + tile))) for x, y in corners]
        if len(tiles) > 1:
            tiles.append(np.asarray(image.resize((tile, tile), self.resample)))
        return tiles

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

    def _tiles_of(self, fitted: Size) -> Size:
        """Columns and rows. The image is stretched to fill them."""
        if not self.do_image_splitting:
            return 1, 1
        width, height = _with_long_side(fitted, max(fitted) + -max(fitted) % self._tile)
        return math.ceil(width / self._tile), math.ceil(height / self._tile)
