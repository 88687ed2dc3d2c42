"""Keys and values in plain mapped memory, so that only the pages in use are committed."""

import math

import numpy as np

from engines.onnx.fused.architecture import Architecture
from engines.system.reserved import PAGE_BYTES, Reserved
from engines.types import CacheLayout, KVCache

_FLOAT_BYTES = 4


def cache_layout(model: Architecture) -> CacheLayout:
    """A block is the fewest positions that fill whole pages in each head."""
    position_bytes = model.head_dim * _FLOAT_BYTES
    block_tokens = PAGE_BYTES // math.gcd(PAGE_BYTES, position_bytes)
    heads = 2 * len(model.layers) * model.kv_heads
    return CacheLayout(block_tokens, block_tokens * position_bytes * heads)


class MappedKVCache(KVCache):
    """Two arrays for each layer, of shape [slots, kv_heads, capacity, head_dim]."""

    reusable = True

    def __init__(self, model: Architecture, slots: int, positions: int) -> None:
        self.layout = cache_layout(model)
        self.slots = slots
        self.capacity = self._whole_blocks(positions)
        self._heads = model.kv_heads
        self._position_bytes = model.head_dim * _FLOAT_BYTES
        shape = (slots, model.kv_heads, self.capacity, model.head_dim)
        size = math.prod(shape) * _FLOAT_BYTES
        self._maps = [Reserved(size) for _ in range(2 * len(model.layers))]
        self.arrays = [memory.bytes.view(np.float32).reshape(shape) for memory in self._maps]

    def copy(self, source: int, target: int, tokens: int) -> None:
        for array in self.arrays:
            array[target, :, :tokens] = array[source, :, :tokens]

    def trim(self, slot: int, tokens: int) -> None:
        head_bytes = self.capacity * self._position_bytes
        kept = self._whole_blocks(tokens) * self._position_bytes
        for memory in self._maps:
            for head in range(slot * self._heads, (slot + 1) * self._heads):
                memory.release(head * head_bytes + kept, (head + 1) * head_bytes)

    def _whole_blocks(self, tokens: int) -> int:
        return tokens + -tokens % self.layout.block_tokens
