"""How one model takes images. It needs no weights."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from engines.errors import LoadError
from engines.types import View
from engines.vision.decoding import ImageFile
from engines.vision.processor import Layout, Processor
from engines.vision.recent import RecentViews
from tokenizers_ext.tokenizer import Tokenizer

_RECENT_BYTES = 128 * 2**20
# For all models and requests: an image at its full size can take hundreds of megabytes.
_DECODING = ThreadPoolExecutor(2, "image")


class Sight:
    def __init__(self, processor: Processor, tokenizer: Tokenizer) -> None:
        self.processor = processor
        token_id = tokenizer.token_to_id(self.processor.TOKEN)
        if token_id is None or token_id not in tokenizer.added:
            raise LoadError(f"its tokenizer lacks {self.processor.TOKEN}, which stands for images")
        self.token_id = token_id
        self._recent = RecentViews(_RECENT_BYTES)

    @property
    def markup(self) -> str:
        """Has the tokens that say where an image is. No user may type them."""
        processor = self.processor
        return "".join([processor.TOKEN, processor.PLACEHOLDER, *processor.FRAME, processor.MARKUP])

    async def views(self, file: ImageFile, layout: Layout, owner: str = "") -> Sequence[View]:
        """Raises ImageError. As with prefixes, no owner can tell what another has sent."""
        key = owner, file.digest, layout
        if not (views := self._recent.get(key)):
            views = await asyncio.wrap_future(_DECODING.submit(self._decode, file, layout))
            self._recent.put(key, views)
        return views

    def _decode(self, file: ImageFile, layout: Layout) -> list[View]:
        mean, deviation = self.processor.mean, self.processor.deviation
        pieces = self.processor.pieces(file.decode(layout.size, self.processor.resample))
        views = [View(piece, mean, deviation, layout.grid) for piece in pieces]
        for view in views:
            _ = view.ids  # Hashes the pixels here, off the event loop.
        return views
