"""Keys and values on a CPU, with each slot in one piece, and attention that goes span by span."""

import math

import torch
from torch import Tensor

from engines.system.buffers import Reserved
from engines.torch.attention import Layer
from engines.torch.threads import on_passing_thread
from engines.types import Batch, CacheLayout, KVCache, Span


class TensorKVCache(KVCache):
    """Each tensor is [keys and values, kv_heads, context, head_dim], made on first use.

    The system commits it page by page.
    """

    reusable = True

    def __init__(self, layout: CacheLayout, slots: int, context: int) -> None:
        self.layout = layout
        self.slots = slots
        self._context = context
        self._layers: list[dict[int, Tensor]] = [{} for _ in range(slots)]
        self._maps: list[dict[int, Reserved]] = [{} for _ in range(slots)]

    def write(self, slot: int, layer: int, start: int, new: Tensor) -> Tensor:
        """Put `new` at `start`, and return all positions up to its end."""
        end = start + new.shape[2]
        if (stored := self._layers[slot].get(layer)) is None:
            stored = self._layers[slot][layer] = self._copy_of(new[:, :, :0], slot, layer)
        stored[:, :, start:end] = new
        return stored[:, :, :end]

    @on_passing_thread
    @torch.inference_mode()
    def copy(self, source: int, target: int, tokens: int) -> None:
        layers = self._layers[target] = dict(self._layers[source]) if tokens else {}
        self._maps[target] = {}
        for layer in layers:
            layers[layer] = self._copy_of(layers[layer][:, :, :tokens], target, layer)

    def trim(self, slot: int, tokens: int) -> None:
        if not tokens:
            self._layers[slot], self._maps[slot] = {}, {}
        for layer, stored in self._layers[slot].items():
            memory, row = self._maps[slot][layer], stored.stride(1) * stored.itemsize
            for start in range(0, len(memory.bytes), row):
                memory.release(start + tokens * stored.stride(2) * stored.itemsize, start + row)

    def _copy_of(self, kept: Tensor, slot: int, layer: int) -> Tensor:
        pair, heads, length, head_dim = kept.shape
        shape = (pair, heads, self._context, head_dim)
        memory = self._maps[slot][layer] = Reserved(math.prod(shape) * kept.itemsize)
        fresh = torch.frombuffer(memory.bytes, dtype=kept.dtype).view(shape)
        fresh[:, :, :length] = kept
        return fresh


class PackedStep:
    def __init__(self, batch: Batch, cache: TensorKVCache) -> None:
        self._batch = batch
        self._lengths = [len(span.tokens) for span in batch]
        self._cache = cache
        self._masks: dict[tuple[int, int | None], Tensor] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        heads, head_dim, lengths = query.shape[1], query.shape[3], self._lengths
        queries, news = query.split(lengths, 2), torch.cat([key, value]).split(lengths, 2)
        outputs = []
        for span, length, asking, new in zip(self._batch, lengths, queries, news, strict=True):
            seen = self._cache.write(span.slot, layer.number, span.start, new)
            first = max(0, span.start + 1 - layer.window) if layer.window else 0
            keys, values = (seen[:, :, first:] if first else seen).chunk(2)
            # Heads that share keys count as more rows of one head, so the keys are read once.
            asking = asking.reshape(1, key.shape[1], -1, head_dim)
            mask = self.mask(span, first, layer.window, asking) if length > 1 else None
            mixed = layer.mix(asking, keys, values, mask)
            outputs.append(mixed.reshape(1, heads, length, head_dim))
        return torch.cat(outputs, 2).transpose(1, 2).contiguous()

    def mask(self, span: Span, first: int, window: int | None, query: Tensor) -> Tensor:
        """What to add to the scores for the keys from position `first` on. Layers share it."""
        if (span.slot, window) not in self._masks:
            length = len(span.tokens)
            keys = torch.arange(first, span.start + length)
            distance = keys[-length:, None] - keys
            hidden = (distance < 0) | (distance >= (window or len(keys)))
            mask = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._masks[span.slot, window] = mask.repeat(query.shape[2] // length, 1)
        return self._masks[span.slot, window]
