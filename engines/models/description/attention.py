"""Attention, and its variants."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from engines.models.description.basics import (
    Linear,
    Norm,
    QKNorm,
)
from engines.models.rope import Rope


@dataclass(frozen=True)
class Heads:
    count: int
    kv_count: int
    dim: int


@dataclass(frozen=True)
class QueryGrowth:
    """Queries are multiplied by 1 + rate * log(1 + position // interval)."""

    rate: float
    interval: int


@dataclass(frozen=True)
class DistanceBias:
    """Added to each head's scores, by buckets of distance that widen with it, as in T5."""

    name: str
    """Whole, since all blocks share it."""
    buckets: int
    farthest: int
    """From here on, all distances share a bucket."""
    context: int


class Activations(NamedTuple):
    """Numbers for each token, which one part of a step leaves for a later one."""

    name: str
    width: int


@dataclass(frozen=True)
class LowRank:
    """up(norm(what an earlier matrix gave))"""

    rank: int
    norm: Norm
    up: Linear


@dataclass(frozen=True)
class Latent:
    """Each head's keys and values are products with one short row for a token, which is cached.

    So there is one KV head: a part that turns, and that row. `qkv` gives queries, the row, and the
    part that turns. Each query has such a part after its own.
    """

    rank: int
    norm: Norm
    key_dim: int
    value_dim: int
    keys: Linear
    """For each head, from a query to the row's space."""
    values: Linear
    queries: LowRank | None


@dataclass(frozen=True)
class Indexer:
    """Picks the blocks of positions that a token attends to. It also sees its unfinished one.

    A block's key is the mean of its tokens', normalised, and turned as its first token is.
    It scores the sum over the heads of relu(query · key).
    """

    heads: int
    dim: int
    qk: Linear
    norms: QKNorm
    block_tokens: int
    blocks: int


@dataclass(frozen=True)
class Attention:
    heads: Heads
    qkv: Linear
    output: Linear
    rope: Rope | None
    window: int | None = None
    """How many positions a token sees, its own included; in an encoder, that many each way."""
    qk_norm: QKNorm | None = None
    scale: float | None = None
    """Of the scores, in place of one over the root of the head's size."""
    softcap: float | None = None
    query_growth: QueryGrowth | None = None
    gate: Literal["each dimension", "each head"] | None = None
    """`qkv` has it after the queries. Its sigmoid multiplies the heads' results."""
    latent: Latent | None = None
    indexer: Indexer | None = None
    sinks: str | None = None
    """A score for each head, which takes a share of the softmax and adds no value."""
    value_norm: Norm | None = None
    projects: Literal["qkv", "qk", "q"] = "qkv"
    """With qk, keys serve as values too. With q, both are those of the last layer of its window."""
    sees_ahead: Literal["nothing", "its image", "its text"] = "nothing"
    distance_bias: DistanceBias | None = None
    reads: Activations | None = None
    """In place of the residual stream."""
    skips_first: bool = False
    """Whether the first position is hidden from all later ones."""
    only_caches: bool = False
    """It writes its keys and values, and adds nothing."""


@dataclass(frozen=True)
class CrossAttention:
    """Each token attends to all of an encoder's states, which have the stream's width."""

    heads: Heads
    query: Linear
    kv: Linear
    output: Linear
    positions: int
    """How many states there are."""
