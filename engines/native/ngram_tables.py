"""Looks up hashed n-grams. A table has many gigabytes, and is read from the model's own files.

The tokens before a span come from its slot's pages, which begin with their ids.
Tables are read and not mapped, since mapped pages would count as resident memory.
"""

from dataclasses import replace
from itertools import count, takewhile

import numpy as np
from numpy.typing import NDArray

from engines.cache.pages import PagedKVCache
from engines.errors import LoadError, UnsupportedModelError
from engines.models.description import Decoder, NGramHashes, NGramInput, NGrams
from engines.native.tensors import Floats
from engines.types import PAGE_TOKENS, Span
from engines.weights.checkpoint import TensorNames
from engines.weights.file_arrays import FileArray

ID_BYTES = 4 * PAGE_TOKENS


def ngrams_of(decoder: Decoder) -> list[NGrams]:
    inputs = (block.before for block in decoder.blocks)
    return [own.embeddings for own in inputs if isinstance(own, NGramInput)]


def stored_parts(ngrams: NGrams, names: TensorNames) -> tuple[list[str], NGramHashes]:
    """Its table's tensors, which then count as read."""
    shards = takewhile(names.__contains__, (f"{ngrams.table}.shard_{n}.weight" for n in count()))
    for name in (parts := [*shards] or [f"{ngrams.table}.weight"]):
        if name not in names:
            raise UnsupportedModelError(f"its weights lack the tensor {name}")
        names.skip(name)
    names.skip(f"{ngrams.table}.weight_scale")
    if isinstance(ngrams.hashes, NGramHashes):
        return parts, ngrams.hashes
    sizes = ngrams.longest, *[(ngrams.longest - 1) * ngrams.heads] * 2
    lists = map(names.integers, ngrams.hashes, sizes)
    return parts, NGramHashes(*(tuple(own.tolist()) for own in lists))


def with_earlier(span: Span, tokens: list[int], cache: PagedKVCache, most: int) -> list[int]:
    """Notes a span's tokens in its pages, and returns them after up to `most` earlier ones."""
    pages, end = cache.pages[span.slot], span.start + len(tokens)
    first, found = max(0, span.start - most), list[int]()
    for number in range(first // PAGE_TOKENS, -(-end // PAGE_TOKENS)):
        ids, start = pages[number][None].bytes[:ID_BYTES].view(np.int32), number * PAGE_TOKENS
        if new := tokens[max(0, start - span.start) : max(0, start + PAGE_TOKENS - span.start)]:
            ids[max(0, span.start - start) :][: len(new)] = new
        found += ids[max(0, first - start) : end - start].tolist()
    return found


class NGramTable:
    def __init__(self, ngrams: NGrams, checkpoint: TensorNames) -> None:
        names, hashes = stored_parts(ngrams, checkpoint)
        self.ngrams, heads = ngrams, (ngrams.longest - 1) * ngrams.heads
        shapes = [(checkpoint.shape_of(name)[0], ngrams.width // heads) for name in names]
        shards = [checkpoint.matrix(name, *own) for name, own in zip(names, shapes, strict=True)]
        self._encoded, self._arrays = shards[0], [own.arrays[0] for own in shards]
        is_plain = all(len(own.arrays) == 1 for own in shards)
        is_plain &= not any(
            f"{name}_scale{end}" in checkpoint for name in names[1:] for end in ("", "_inv")
        )
        kinds = {isinstance(own, FileArray) and (own.dtype, own.shape[1:]) for own in self._arrays}
        if not (is_plain and all(kinds) and len(kinds) == 1):
            raise UnsupportedModelError.feature("an n-gram table that is quantised in parts")
        self._starts = np.cumsum([0, *map(len, shards)])
        self._multipliers, self._sizes, self._offsets = (np.array(own, np.int64) for own in hashes)
        counts = [*map(len, hashes)] == [ngrams.longest, heads, heads]
        if not (counts and min(hashes.sizes) > 0 <= min(hashes.offsets)) or (
            max(map(int.__add__, hashes.sizes, hashes.offsets)) > self._starts[-1]
        ):
            raise LoadError("its n-gram hashes do not fit their table. Download it again")

    def numbers(self, tokens: list[int], new: int) -> NDArray[np.int64]:
        """Of each head's row, for the last `new` tokens."""
        longest, separator = self.ngrams.longest, self.ngrams.separator
        known = np.array([separator] * (longest - 1) + tokens, np.int64)
        hashed, is_cut, by_length = known[-new:] * self._multipliers[0], np.zeros(new, np.bool_), []
        for back in range(1, longest):
            earlier = known[-new - back : -back]
            is_cut |= earlier == separator
            hashed = hashed ^ np.where(is_cut, separator, earlier) * self._multipliers[back]
            by_length.append(hashed)
        each = np.stack(by_length, axis=1).repeat(self.ngrams.heads, axis=1)
        rows: NDArray[np.int64] = each % self._sizes + self._offsets
        return rows

    def __getitem__(self, numbers: NDArray[np.int64]) -> Floats:
        first: FileArray = self._arrays[0]
        flat = numbers.ravel()
        shards = self._starts.searchsorted(flat, "right") - 1
        rows = np.empty((len(flat), *first.shape[1:]), first.dtype)
        for shard in np.unique(shards).tolist():
            own = shards == shard
            rows[own] = self._arrays[shard].take((flat[own] - self._starts[shard]).tolist())
        floats = replace(self._encoded, arrays=(rows,)).floats()
        return np.ascontiguousarray(floats, np.float32).reshape(len(numbers), -1)
