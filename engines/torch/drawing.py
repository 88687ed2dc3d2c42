"""Draws tokens where the logits are, as `generation/sampling.py` does, for many rows at once.

Nothing here waits for the GPU, so all of it is launched while the pass still runs.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from engines.generation.sampling import GROUP, Draw


def draw_rows(logits: Tensor, rows: Sequence[int], draws: Sequence[Draw]) -> Tensor:
    """For each row: whether it is finite, its token and that one's probability.

    It applies the masks, penalties and biases to those rows of `logits`.
    """
    places = _beside(logits, np.array(rows))
    own = logits[places]
    is_finite = own.isfinite().all(1)
    _adjust(own, draws)
    logits[places] = own
    scale, top_k, top_p, min_p = _beside(own, _settings(draws, own.shape[1])).T[..., None]
    highest, tokens = own.max(1, keepdim=True)
    weights = ((own - highest) * scale).exp2()
    if any(draw.noise is not None for draw in draws):
        weights *= weights >= _least_weight(weights, top_k.long(), top_p).maximum(min_p)
        is_greedy = _beside(own, np.array([[draw.noise is None] for draw in draws]))
        tokens = tokens.where(is_greedy | highest.isinf(), _race(weights, draws))
    chances = (weights.gather(1, tokens)[:, 0] / weights.sum(1)).nan_to_num()
    return torch.stack([is_finite, tokens[:, 0], chances], 1)


def _beside(logits: Tensor, values: NDArray[Any]) -> Tensor:
    """A copy from memory that is not pinned would wait for the pass."""
    if logits.is_cuda:
        return torch.from_numpy(values).pin_memory().to(logits.device, non_blocking=True)
    return torch.from_numpy(values).to(logits.device)


def _adjust(logits: Tensor, draws: Sequence[Draw]) -> None:
    size, flat = logits.shape[1], logits.view(-1)

    def listed(pairs: list[tuple[NDArray[Any], NDArray[Any]]]) -> tuple[Tensor, Tensor]:
        """From each row's ids and values. A draft model may have fewer tokens."""
        places = [ids[ids < size] + np.int64(row * size) for row, (ids, _) in enumerate(pairs)]
        values = np.concatenate([own[ids < size] for ids, own in pairs], dtype=np.float32)
        return _beside(logits, np.concatenate(places)), _beside(logits, values)

    allowed = _beside(logits, np.stack([draw.allowed[:size] for draw in draws]))
    logits.masked_fill_(~allowed, -torch.inf)
    if any(len(draw.repeated) for draw in draws):
        places, penalties = listed(
            [(d.repeated, np.full(len(d.repeated), d.sampling.repetition_penalty)) for d in draws]
        )
        flat[places] *= penalties.where(flat[places] <= 0, 1 / penalties)
    if any(len(draw.biased) for draw in draws):
        flat.index_add_(0, *listed([(draw.biased, draw.biases) for draw in draws]))


def _settings(draws: Sequence[Draw], size: int) -> NDArray[np.float32]:
    """Each row's factor of its exponents, top-k, top-p and min-p. A top-p of 2 cuts nothing."""
    settings = np.full((len(draws), 4), [math.log2(math.e), size, 2, 0], np.float32)
    for row, draw in zip(settings, draws, strict=True):
        if draw.noise is not None:
            own = draw.sampling
            top_k = own.top_k if 0 < own.top_k < size else size
            top_p = own.top_p if own.top_p < 1 else 2
            row[:] = math.log2(math.e) / own.temperature, top_k, top_p, min(own.min_p, 1)
    return settings


def _least_weight(weights: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """That both filters leave."""
    ordered = weights.sort(descending=True).values
    by_count = ordered.gather(1, top_k - 1)
    sums = (ordered * (ordered >= by_count)).cumsum(1)
    last = (sums < top_p * sums[:, -1:]).sum(1, keepdim=True).minimum(top_k - 1)
    return ordered.gather(1, last)


def _race(weights: Tensor, draws: Sequence[Draw]) -> Tensor:
    size = weights.shape[1]
    groups = nn.functional.pad(weights, (0, -size % GROUP)).unflatten(1, (-1, GROUP))
    count = groups.shape[1]
    noises = np.ones((len(draws), count + GROUP), np.float32)
    for row, draw in zip(noises, draws, strict=True):
        if draw.noise is not None:
            row[:count], row[count:] = draw.noise[:count], draw.noise[-GROUP:]
    of_groups, of_members = _beside(weights, noises).split([count, GROUP], 1)
    winners = (groups.sum(2) / of_groups).argmax(1, keepdim=True)
    members = groups.gather(1, winners[..., None].expand(-1, 1, GROUP))[:, 0]
    tokens = winners * GROUP + (members / of_members).argmax(1, keepdim=True)
    return torch.clamp(tokens, max=size - 1)
