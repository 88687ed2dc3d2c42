"""Keys and values for packed batches: a tensor for each slot and layer."""

import math

import torch
from torch import Tensor

from engines.system.reserved import Reserved
from engines.torch.threads import on_passing_thread
from engines.types import CacheLayout, KVCache


class TensorKVCache(KVCache):
    """Each tensor is [keys and values, kv_heads, capacity, head_dim], made on first use.

    With `mapped`, a tensor has room for the whole context, and the system commits it page by page.
    A GPU cannot do that, so there it grows a block at a time.
    """

    reusable = True

    def __init__(self, layout: CacheLayout, slots: int, context: int, *, mapped: bool) -> None:
        self.layout = layout
        self.slots = slots
        self._context = context
        self._mapped = mapped
        self._layers: list[dict[int, Tensor]] = [{} for _ in range(slots)]
        self._maps: list[dict[int, Reserved]] = [{} for _ in range(slots)]

    def write(self, slot: int, layer: int, start: int, new: Tensor) -> Tensor:
        """Put `new` at `start`, and return all positions up to its end."""
        end = start + new.shape[2]
        stored = self._layers[slot].get(layer)
        if stored is None or stored.shape[2] < end:
            kept = new[:, :, :0] if stored is None else stored[:, :, :start]
            stored = self._layers[slot][layer] = self._copy_of(kept, end, slot, layer)
        stored[:, :, start:end] = new
        return stored[:, :, :end]

    @on_passing_thread
    @torch.inference_mode()
    def copy(self, source: int, target: int, tokens: int) -> None:
        layers = self._layers[target] = dict(self._layers[source]) if tokens else {}
        self._maps[target] = {}
        for layer in layers:  # One by one, so that a trim never needs a whole slot twice.
            layers[layer] = self._copy_of(layers[layer][:, :, :tokens], tokens, target, layer)

    def trim(self, slot: int, tokens: int) -> None:
        if not (self._mapped and tokens):
            return self.copy(slot, slot, tokens)
        for layer, stored in self._layers[slot].items():
            memory, row = self._maps[slot][layer], stored.stride(1) * stored.itemsize
            for start in range(0, len(memory.bytes), row):
                memory.release(start + tokens * stored.stride(2) * stored.itemsize, start + row)
        return None

    def _copy_of(self, kept: Tensor, room: int, slot: int, layer: int) -> Tensor:
        pair, heads, length, head_dim = kept.shape
        capacity = self._context if self._mapped else room + -room % self.layout.block_tokens
        shape = (pair, heads, capacity, head_dim)
        if self._mapped:
            memory = self._maps[slot][layer] = Reserved(math.prod(shape) * kept.itemsize)
            fresh = torch.frombuffer(memory.bytes, dtype=kept.dtype).view(shape)
        else:
            fresh = kept.new_empty(shape)
        fresh[:, :, :length] = kept
        return fresh
