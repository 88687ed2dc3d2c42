"""How one model takes images. It needs no weights."""

import asyncio
from collections.abc import Hashable, Sequence

from cachetools import LRUCache

from engines.errors import LoadError
from engines.system.threads import SharedThreads
from engines.types import View
from engines.vision.decoding import ImageFile
from engines.vision.processor import Layout, Processor
from tokenizers_ext.tokenizer import Tokenizer

RECENT_VIEWS_BYTES = 128 * 2**20
"""Every turn of a chat sends its images again."""
# For all models and requests: an image at its full size can take hundreds of megabytes.
_DECODING = SharedThreads(2, "image")


class Sight:
    def __init__(self, processor: Processor, tokenizer: Tokenizer) -> None:
        self.processor = processor
        # Converters to GGUF drop Gemma 3's token. Any serves that no template writes.
        tokens = {text: tokenizer.token_to_id(text) for text in (processor.TOKEN, *processor.SPARE)}
        usable = [
            (t, id_) for t, id_ in tokens.items() if id_ is not None and id_ in tokenizer.added
        ]
        if not usable:
            raise LoadError(f"its tokenizer lacks {processor.TOKEN}, which stands for images")
        self._token, self.token_id = usable[0]
        self._recent = LRUCache[Hashable, list[View]](RECENT_VIEWS_BYTES, _bytes_of)

    def text_of(self, layout: Layout) -> str:
        return layout.text.replace(self.processor.TOKEN, self._token)

    @property
    def markup(self) -> str:
        """Has the tokens that say where an image is. No user may type them."""
        processor = self.processor
        return "".join([self._token, processor.PLACEHOLDER, *processor.FRAME, processor.MARKUP])

    async def views(self, file: ImageFile, layout: Layout, owner: str = "") -> Sequence[View]:
        """Raises ImageError. As with prefixes, no owner can tell what another has sent."""
        key = owner, file.digest, layout
        if not (views := self._recent.get(key)):
            views = await asyncio.wrap_future(_DECODING.submit(self._decode, file, layout))
            if _bytes_of(views) <= RECENT_VIEWS_BYTES:
                self._recent[key] = views
        return views

    def _decode(self, file: ImageFile, layout: Layout) -> list[View]:
        mean, deviation = self.processor.mean, self.processor.deviation
        pieces = self.processor.pieces(file.decode(layout.size, self.processor.resample))
        views = [View(piece, mean, deviation, layout.grid) for piece in pieces]
        for view in views:
            _ = view.ids  # Hashes the pixels here, off the event loop.
        return views


def _bytes_of(views: list[View]) -> int:
    return sum(view.pixels.nbytes for view in views)
