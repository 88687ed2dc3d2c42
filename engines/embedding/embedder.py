"""A loaded embedding model."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from engines.embedding.recipe import Recipe
from engines.errors import GenerationError, ShuttingDownError
from engines.loading.text import ModelText
from engines.types import Encoder

Vectors = NDArray[np.float32]

# Few enough that a batch's activations stay in the CPU's cache, and other requests get their turn.
_BATCH_TOKENS = 512


class Embedder:
    cache_bytes = 0

    def __init__(self, text: ModelText, recipe: Recipe, encoder: Encoder) -> None:
        self.text = text
        self.recipe = recipe
        self._encoder = encoder
        self._thread = ThreadPoolExecutor(1, "embed")
        self._closed = False
        self.size = self._pooled([self.tokens_of("a")]).shape[1]

    def tokens_of(self, text: str) -> list[int]:
        text = self.recipe.prefix + text
        text = text.lower() if self.recipe.lower_case else text
        return self.text.tokenizer.encode(text, add_special_tokens=True)

    def truncated(self, tokens: list[int]) -> list[int]:
        closing = self.text.tokenizer.closing
        return [*tokens[: len(tokens) - len(closing)][: self.text.context - len(closing)], *closing]

    async def embed(self, texts: Sequence[list[int]], dimensions: int | None = None) -> Vectors:
        vectors = np.empty((len(texts), self.size), np.float32)
        for batch in self._batches(texts):
            if self._closed:
                raise ShuttingDownError
            work = self._thread.submit(self._pooled, [texts[index] for index in batch])
            vectors[batch] = await asyncio.wrap_future(work)
        if not np.isfinite(vectors).all():
            raise GenerationError("The model gave non-finite values. Try it with dtype fp32.")
        vectors = vectors[:, :dimensions]
        if self.recipe.normalize:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()

    def _batches(self, texts: Sequence[list[int]]) -> Iterator[list[int]]:
        """Of like lengths, so that little is padding."""
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        while order:
            count = max(1, _BATCH_TOKENS // len(texts[order[0]])) if self._encoder.batches else 1
            yield order[:count]
            del order[:count]

    def _pooled(self, texts: Sequence[list[int]]) -> Vectors:
        lengths = np.array(list(map(len, texts)))
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(texts)
        states, real = self._encoder.run(ids, mask.astype(np.int64)), mask[..., None]
        pooled: Vectors
        match self.recipe.pooling:
            case "mean":
                pooled = states.mean(axis=1, where=real)
            case "max":
                pooled = states.max(axis=1, where=real, initial=-np.inf)
            case "cls":
                pooled = states[:, 0]
            case "last":
                pooled = states[np.arange(len(texts)), lengths - 1]
        return pooled
