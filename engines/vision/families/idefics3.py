"""Idefics3 and SmolVLM: square tiles, each after its row and column, and then the whole image."""

import math

from PIL.Image import Resampling
from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.processor import Layout, Processor

_BORDER = "<fake_token_around_image>"
_LONGEST_EDGE = 4096


class _Bound(BaseModel, frozen=True):
    longest_edge: PositiveInt


class Idefics3(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<image>"

    resample: Resampling = Resampling.LANCZOS
    size: _Bound = _Bound(longest_edge=1456)
    max_image_size: _Bound = _Bound(longest_edge=364)
    do_image_splitting: bool = True
    image_seq_len: PositiveInt = 169

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        edge, side = self.max_image_size.longest_edge, math.isqrt(self.image_seq_len)
        tile, grid = (edge, edge), (side, side)
        whole = f"{_BORDER}<global-img>{self.TOKEN}{_BORDER}"
        if is_low:
            return Layout(whole, tile, grid)
        scaled = _fitted(size, min(self.size.longest_edge, _LONGEST_EDGE), multiple=2)
        width, height = _fitted(scaled, math.ceil(max(scaled) / edge) * edge, multiple=edge)
        rows, columns = height // edge, width // edge
        if not self.do_image_splitting or rows == columns == 1:
            return Layout(whole, tile, grid, (scaled,))
        lines = (self._line(row + 1, columns) for row in range(rows))
        text = "\n".join([*lines, "", whole])
        return Layout(text, tile, grid, (scaled, (width, height)), (rows, columns))

    def _line(self, row: int, columns: int) -> str:
        return "".join(f"{_BORDER}<row_{row}_col_{n + 1}>{self.TOKEN}" for n in range(columns))


def _fitted(size: Size, longest: int, multiple: int) -> Size:
    """The shorter side keeps the proportion, and is then rounded up."""
    is_wide, aspect = size[0] >= size[1], size[0] / size[1]
    exact = longest / aspect if is_wide else longest * aspect
    shorter = max(1, math.ceil(int(exact) / multiple) * multiple)
    return (longest, shorter) if is_wide else (shorter, longest)
