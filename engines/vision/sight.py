"""How one model takes images. It needs no weights."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ValidationError

from engines.errors import LoadError
from engines.types import View
from engines.vision.decoding import ImageFile
from engines.vision.families import PROCESSORS
from engines.vision.processor import Layout
from engines.vision.recent import RecentViews
from tokenizers_ext.tokenizer import Tokenizer

_RECENT_BYTES = 128 * 2**20
# For all models and requests: an image at its full size can take hundreds of megabytes.
_DECODING = ThreadPoolExecutor(2, "image")


class Sight:
    def __init__(self, model_type: str, settings: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        """`settings` are in the words of preprocessor_config.json and processor_config.json."""
        stated = {key: value for key, value in settings.items() if value is not None}
        try:
            self.processor = PROCESSORS[model_type](**stated)
        except ValidationError as error:
            raise LoadError.in_file("preprocessor_config.json", error) from error
        token_id = tokenizer.token_to_id(self.processor.TOKEN)
        if token_id is None or token_id not in tokenizer.added:
            raise LoadError(f"its tokenizer lacks {self.processor.TOKEN}, which stands for images")
        self.token_id = token_id
        self._recent = RecentViews(_RECENT_BYTES)

    @property
    def markup(self) -> str:
        """Has the tokens that say where an image is. No user may type them."""
        processor = self.processor
        text = processor.layout((1, 1), is_low=False).text
        return "".join([text, processor.PLACEHOLDER, *processor.FRAME])

    async def views(self, file: ImageFile, layout: Layout, owner: str = "") -> Sequence[View]:
        """Raises ImageError. As with prefixes, no owner can tell what another has sent."""
        key = owner, file.digest, layout
        if not (views := self._recent.get(key)):
            views = await asyncio.wrap_future(_DECODING.submit(self._decode, file, layout))
            self._recent.put(key, views)
        return views

    def _decode(self, file: ImageFile, layout: Layout) -> list[View]:
        mean, deviation = self.processor.mean, self.processor.deviation
        pieces = _pieces(file, layout, self.processor.resample)
        views = [View(np.asarray(piece), mean, deviation, layout.grid) for piece in pieces]
        for view in views:
            _ = view.ids  # Hashes the pixels here, off the event loop.
        return views


def _pieces(file: ImageFile, layout: Layout, resample: Image.Resampling) -> Iterator[Image.Image]:
    first, *later = layout.steps or [layout.size]
    image = file.decode(first, resample)
    for size in later:
        image = image.resize(size, resample)
    width, height = layout.size
    for row, column in product(*map(range, layout.tiles)):
        yield image.crop((column * width, row * height, (column + 1) * width, (row + 1) * height))
    yield image.resize(layout.size, resample)
