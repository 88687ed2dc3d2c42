"""Attention over a packed batch, which stands in for the model's own, and its keys and values.

transformers gives a registered function no mask, so causality, windows and capping are done here.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from engines.system.buffers import Reserved
from engines.torch.threads import on_passing_thread
from engines.types import Batch, CacheLayout, KVCache, Span

PACKED_ATTENTION = "tokenmill"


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


class PackedStep:
    """One forward pass's spans. Each attends only to its own slot."""

    def __init__(self, batch: Batch, cache: TensorKVCache) -> None:
        self.batch = batch
        self.lengths = [len(span.tokens) for span in batch]
        self.cache = cache
        self._masks: dict[tuple[int, int | None], Tensor] = {}

    def mask(self, span: Span, first: int, window: int | None, query: Tensor) -> Tensor:
        """What to add to the scores for the keys from position `first` on. Layers share it."""
        if (span.slot, window) not in self._masks:
            length = len(span.tokens)
            keys = torch.arange(first, span.start + length, device=query.device)
            distance = keys[-length:, None] - keys
            hidden = (distance < 0) | (distance >= (window or len(keys)))
            mask = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
            self._masks[span.slot, window] = mask.repeat(query.shape[2] // length, 1)
        return self._masks[span.slot, window]


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    step: PackedStep,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes [1, heads, tokens, head_dim], and returns [1, tokens, heads, head_dim]."""
    layer: Any = module.layer_idx
    heads, head_dim = query.shape[1], query.shape[3]
    queries, news = query.split(step.lengths, 2), torch.cat([key, value]).split(step.lengths, 2)
    outputs = []
    for span, length, asking, new in zip(step.batch, step.lengths, queries, news, strict=True):
        seen = step.cache.write(span.slot, layer, span.start, new)
        first = max(0, span.start + 1 - sliding_window) if sliding_window else 0
        keys, values = (seen[:, :, first:] if first else seen).chunk(2)
        # Heads that share keys count as more rows of one head, so the keys are read once.
        asking = asking.reshape(1, key.shape[1], -1, head_dim)
        mask = step.mask(span, first, sliding_window, asking) if length > 1 else None
        if softcap:
            mixed = _capped_attention(asking, keys, values, mask, scaling, softcap)
        else:
            mixed = nn.functional.scaled_dot_product_attention(
                asking, keys, values, mask, scale=scaling
            )
        outputs.append(mixed.reshape(1, heads, length, head_dim))
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


def _capped_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scaling: float, cap: float
) -> Tensor:
    scores = torch.tanh(query @ keys.mT * (scaling / cap)) * cap
    if mask is not None:
        scores += mask
    return scores.softmax(-1, torch.float32).to(query.dtype) @ values


AttentionInterface.register(PACKED_ATTENTION, _attend)
