"""What stands in for a model's own attention in a packed batch. It leaves the work to the step.

transformers gives a registered function no mask, so causality, windows and capping are done here.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

PACKED_ATTENTION = "tokenmill"


class Layer(NamedTuple):
    number: int
    scaling: float
    window: int | None
    cap: float | None

    def mix(self, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """`mask` is added to the scores."""
        if not self.cap:
            return nn.functional.scaled_dot_product_attention(
                query, keys, values, mask, scale=self.scaling
            )
        scores = torch.tanh(query @ keys.mT * (self.scaling / self.cap)) * self.cap
        if mask is not None:
            scores += mask
        return scores.softmax(-1, torch.float32).to(query.dtype) @ values


class Step(Protocol):
    """One forward pass's spans. Each attends only to its own slot."""

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Takes [1, heads, tokens, head_dim], and returns [1, tokens, heads, head_dim]."""


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    step: Step,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    number: Any = module.layer_idx
    return step.attend(Layer(number, scaling, sliding_window, softcap), query, key, value), None


AttentionInterface.register(PACKED_ATTENTION, _attend)
