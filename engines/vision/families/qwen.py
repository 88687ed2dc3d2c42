"""Qwen3-VL and Qwen3.5: one view, as near to the image's own size as its bounds allow."""

from pydantic import BaseModel, PositiveInt

from engines.vision.decoding import Size
from engines.vision.library import image_processing
from engines.vision.processor import Layout, Processor

# The models allow 16,384, on which a CPU would spend many minutes.
_USUAL_TOKENS, _LOW_TOKENS = 1024, 256
_THINNEST = 200  # transformers refuses an image past this proportion. We squeeze it.


class _Areas(BaseModel, frozen=True):
    """In pixels, whatever their names say."""

    shortest_edge: PositiveInt = 256**2
    longest_edge: PositiveInt = 4096**2


class Qwen(Processor, frozen=True):
    TOKEN = PLACEHOLDER = "<|image_pad|>"
    FRAME = ("<|vision_start|>", "<|vision_end|>")

    size: _Areas = _Areas()
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None
    patch_size: PositiveInt = 16
    merge_size: PositiveInt = 2

    @property
    def most_view_tokens(self) -> int:
        own = (self.max_pixels or self.size.longest_edge) // self._cell**2
        return max(1, min(own, self.max_image_tokens or _USUAL_TOKENS))

    def layout(self, size: Size, *, is_low: bool) -> Layout:
        cell = self._cell
        most = min(self.most_view_tokens, _LOW_TOKENS) if is_low else self.most_view_tokens
        least = min(self.min_pixels or self.size.shortest_edge, most * cell**2)
        width, height = (min(side, _THINNEST * min(size)) for side in size)
        sides = image_processing("qwen2_vl").smart_resize(
            height, width, cell, least, most * cell**2
        )
        rows, columns = (side // cell for side in sides)
        if rows * columns > most:  # It has rounded a side up, so the longer one gives way.
            short = min(rows, columns, int(most**0.5))
            rows, columns = (short, most // short) if rows < columns else (most // short, short)
        return Layout(self.TOKEN, (columns * cell, rows * cell), (rows, columns))

    def shrinks(self, size: Size, layout: Layout) -> bool:
        """Rounding a side to the nearest cell does not count."""
        half = self._cell // 2
        return super().shrinks((size[0] - half, size[1] - half), layout)

    @property
    def _cell(self) -> int:
        return self.patch_size * self.merge_size
