"""A loaded embedding model or cross-encoder."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.cache.slots import shared_length
from engines.embedding.batcher import Batcher
from engines.embedding.recipe import Pooling, Recipe
from engines.errors import GenerationError, RequestError
from engines.files.model_files import ModelFiles
from engines.prompts.text import ModelText
from engines.types import Encoder, EncoderText
from tokenizers_ext.long_text import enough_of

Vectors = NDArray[np.float32]

_POOLINGS: dict[Pooling, Callable[[Vectors], Any]] = {
    "mean": lambda states: states.sum(axis=0) / np.float32(len(states)),
    "max": lambda states: states.max(axis=0),
    "cls": lambda states: states[0],
    "last": lambda states: states[-1],
}


class Embedder:
    """A cross-encoder's vector is its one logit."""

    cache_bytes = 0

    def __init__(
        self, text: ModelText, recipe: Recipe, encoder: Encoder, files: ModelFiles
    ) -> None:
        self.text = text
        self.recipe = recipe
        self._layers = [layer.load(files) for layer in recipe.layers]
        self._batcher = Batcher(encoder, self._pooled)
        self.size = self.run_now([*map(EncoderText, self.tokens_of(["a"]))]).shape[1]

    def tokens_of(self, texts: Sequence[str], *, whole: bool = False) -> list[list[int]]:
        """Unless `whole`, a text that is far too long is read only until that is plain."""
        tokenizer, recipe, context = self.text.tokenizer, self.recipe, self.text.context
        read = [recipe.prefix + text for text in texts]
        read = read if whole else [enough_of(text, context, tokenizer.encode) for text in read]
        encoded = tokenizer.encode_many([t.lower() for t in read] if recipe.lower_case else read)
        return [[*tokenizer.opening, *ids, *tokenizer.closing] for ids in encoded]

    def truncated(self, tokens: list[int], most: int) -> list[int]:
        closing = self.text.tokenizer.closing
        return [*tokens[: len(tokens) - len(closing)][: most - len(closing)], *closing]

    def windows(self, tokens: list[int]) -> list[list[int]]:
        """Of about one length. Each has the special tokens and the default prompt."""
        closing, context = self.text.tokenizer.closing, self.text.context
        [empty] = self.tokens_of([""])
        head = shared_length(tokens, empty[: len(empty) - len(closing)])
        if (room := context - head - len(closing)) < 1:
            raise RequestError("context_length_exceeded", "The model's context leaves no room.")
        count = -(-(length := len(tokens) - head - len(closing)) // room)
        bounds = [head + length * number // count for number in range(count + 1)]
        return [[*tokens[:head], *tokens[start:end], *closing] for start, end in pairwise(bounds)]

    def run_now(self, texts: Sequence[EncoderText]) -> Vectors:
        """On the calling thread, as one batch, and not normalised."""
        return self._batcher.run_now(texts)

    async def embed(self, texts: Sequence[EncoderText], dimensions: int | None = None) -> Vectors:
        vectors = await self._batcher.rows(texts, self.size)
        if not np.isfinite(vectors).all():
            raise GenerationError("The model gave non-finite values. Try it with dtype fp32.")
        return self._normalized(vectors[:, :dimensions])

    def joined(self, vectors: Vectors, windows: Sequence[EncoderText]) -> Vectors:
        """One row of those of a text's windows, weighted by their tokens."""
        mean = np.average(vectors, 0, [len(window.ids) for window in windows], keepdims=True)
        return self._normalized(mean.astype(np.float32))

    def _normalized(self, vectors: Vectors) -> Vectors:
        if self.recipe.normalize:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors

    def close(self) -> None:
        self._batcher.close()

    def _pooled(self, texts: Sequence[Vectors]) -> Vectors:
        pooled = np.stack([*map(_POOLINGS[self.recipe.pooling], texts)])
        return reduce(lambda rows, layer: layer(rows), self._layers, pooled)
