"""Attention for a padded step. Its kernels depend only on the shape, so a graph can repeat them."""

import torch
from torch import Tensor

from engines.torch.attention import Layer
from engines.torch.padding import SHORT_SPAN, Shape
from engines.torch.pool import PooledKVCache

_MASK_ALIGNMENT = 64


class PaddedStep:
    def __init__(self, shape: Shape, numbers: Tensor, cache: PooledKVCache) -> None:
        parts = numbers.split(shape.sizes(cache.layout.block_tokens))
        self.tokens, self.positions, self._places, self.logit_rows, *self._tables = parts
        self._rectangles, self._cache = shape.rectangles, cache
        self._sizes = [own.spans * own.width for own in shape.rectangles]
        self._views: dict[tuple[int, int | None], tuple[Tensor, Tensor]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (own[0].transpose(0, 1) for own in (query, key, value))
        stored = self._cache.write(layer.number, self._places, torch.stack([key, value], 1))
        kv_heads, head_dim = key.shape[1:]
        sharing, outputs = query.shape[1] // kv_heads, []
        for index, own in enumerate(query.split(self._sizes)):
            spans, width, _ = self._rectangles[index]
            if (index, layer.window) not in self._views:
                self._views[index, layer.window] = self.view(index, layer.window, sharing, query)
            places, mask = self._views[index, layer.window]
            seen = stored.index_select(0, places).view(spans, -1, 2, kv_heads, head_dim)
            keys, values = seen.permute(2, 0, 3, 1, 4)
            asking = own.view(spans, width, kv_heads, sharing, head_dim).permute(0, 2, 3, 1, 4)
            # Heads that share keys count as more rows of one head, so the keys are read once.
            if width > SHORT_SPAN:  # That would repeat a large mask. KV heads count as the batch.
                keys, values = (t[0, :, None].expand(-1, sharing, -1, -1) for t in (keys, values))
                mixed = layer.mix(asking[0], keys, values, mask)
            elif spans == 1 and not layer.cap:
                mixed = _mix_alone(asking[0].flatten(1, 2), keys[0], values[0], mask[0], layer)
            else:
                mixed = layer.mix(asking.flatten(2, 3), keys, values, mask)
            outputs.append(mixed.view(asking.shape).permute(0, 3, 1, 2, 4).reshape(own.shape))
        return (torch.cat(outputs) if outputs[1:] else outputs[0])[None]

    def view(
        self, index: int, window: int | None, sharing: int, like: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The places that a rectangle reads, and what to add to its scores. Layers share them."""
        spans, width, length = self._rectangles[index]
        asking = self.positions.split(self._sizes)[index].view(spans, width)
        reach = window or length
        length = min(length, reach + width + -(reach + width) % _MASK_ALIGNMENT)
        keys = (asking[:, :1] + 1 - reach).clamp(min=0) + torch.arange(length, device=like.device)
        # Past a span's end may lie another's NaN, which no mask would hide.
        read, block_tokens = keys.minimum(asking[:, -1:]), self._cache.layout.block_tokens
        blocks = self._tables[index].view(spans, -1).gather(1, read // block_tokens)
        if width <= SHORT_SPAN:
            asking = asking.repeat(1, sharing)
        keys, asking = keys[:, None, None], asking[:, None, :, None]
        hidden = (keys > asking).logical_or_(keys <= asking - reach)
        mask = like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return (blocks * block_tokens + read % block_tokens).flatten(), mask


def _mix_alone(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, layer: Layer) -> Tensor:
    """Fused attention shares out only heads and rows, so one reply would leave the GPU idle."""
    if query.is_cuda:
        scores = torch.bmm(query, keys.mT, out_dtype=torch.float32)
    else:
        scores = query.float() @ keys.mT.float()
    return mask.add(scores, alpha=layer.scaling).softmax(-1).to(values.dtype) @ values
