"""Keys and values on a GPU: one tensor of blocks for each layer, which all slots share."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from engines.torch.devices import empty_cache, memory_of
from engines.types import Batch, CacheLayout, KVCache

# Each resize costs the recorded graphs. So it leaves spare blocks: the larger of these shares.
_SPARE_OF_USED, _SPARE_OF_FREE_MEMORY = 1 / 8, 1 / 64


class PooledKVCache(KVCache):
    """Each tensor is [blocks, block_tokens, keys and values, kv_heads, head_dim].

    Block 0 belongs to no slot. Padding writes there, and nothing reads it.
    """

    reusable = True

    def __init__(self, layout: CacheLayout, slots: int, context: int, device: torch.device) -> None:
        self.layout = layout
        self.slots = slots
        self.lock = threading.Lock()
        """For the launch of a whole pass, since a trim may move any slot's blocks."""
        self.blocks: list[list[int]] = [[] for _ in range(slots)]
        self.moves = 0
        """How often the tensors have changed their addresses."""
        self._device = device
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._size, self._most = 1, 1 + slots * self._blocks_for(context)
        self._least_spare = int(self._room() * _SPARE_OF_FREE_MEMORY)

    def open_for_writing(self, batch: Batch) -> None:
        self._extend([(span.slot, span.start + len(span.tokens)) for span in batch])

    def write(self, layer: int, places: Tensor, new: Tensor) -> Tensor:
        """Returns the layer's tensor by places: its first two dimensions as one."""
        if layer not in self._layers:
            shape = self._size, self.layout.block_tokens, *new.shape[1:]
            self._layers[layer] = new.new_empty(shape)
        return self._layers[layer].flatten(0, 1).index_copy_(0, places, new)

    @torch.inference_mode()
    def copy(self, source: int, target: int, tokens: int) -> None:
        with self.lock:
            self._cut(target, tokens)
            self._extend([(target, tokens)])
            self._copy(self.blocks[source][: self._blocks_for(tokens)], self.blocks[target])

    @torch.inference_mode()
    def trim(self, slot: int, tokens: int) -> None:
        with self.lock:
            self._cut(slot, tokens)
            used = self._size - len(self._free)
            if len(self._free) > 2 * self._spare(used):
                self._shrink(used + self._spare(used))

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.layout.block_tokens)

    def _room(self) -> int:
        return memory_of(self._device).available() // self.layout.block_bytes

    def _spare(self, used: int) -> int:
        return max(self._least_spare, int(used * _SPARE_OF_USED))

    def _cut(self, slot: int, tokens: int) -> None:
        self._free += self.blocks[slot][self._blocks_for(tokens) :]
        del self.blocks[slot][self._blocks_for(tokens) :]

    def _extend(self, ends: Sequence[tuple[int, int]]) -> None:
        """Each of these slots gets blocks for that many tokens."""
        lacking = [s for s, end in ends for _ in range(len(self.blocks[s]), self._blocks_for(end))]
        if (more := len(lacking) - len(self._free)) > 0:
            spare = min(self._spare(self._size + more), max(0, self._room() - more) // 2)
            size = min(self._size + more + spare, self._most)
            self._reallocate(size)
            self._free += range(self._size, size)
            self._size = size
        for slot in lacking:
            self.blocks[slot].append(self._free.pop())

    def _shrink(self, size: int) -> None:
        beyond = [block for own in self.blocks for block in own if block >= size]
        free = [block for block in self._free if block < size]
        moved = dict(zip(beyond, free, strict=False))
        self._copy(beyond, [*moved.values()])
        self.blocks = [[moved.get(block, block) for block in own] for own in self.blocks]
        self._free, self._size = free[len(moved) :], size
        self._reallocate(size)

    def _copy(self, sources: list[int], targets: list[int]) -> None:
        if sources:
            read, written = torch.tensor([sources, targets], device=self._device)
            for stored in self._layers.values():
                stored[written] = stored[read]

    def _reallocate(self, size: int) -> None:
        """Layer by layer, so the pool is never there twice. A failure midway loses nothing."""
        self.moves += 1
        kept = min(size, self._size)
        for layer in self._layers:
            fresh = self._layers[layer].new_empty((size, *self._layers[layer].shape[1:]))
            fresh[:kept] = self._layers[layer][:kept]
            self._layers[layer] = fresh
        empty_cache(self._device)
