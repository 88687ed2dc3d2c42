"""From rows of logits to tokens and logprobs: what a step is asked, and the answer in NumPy.

The native engine compiles the same, and its guard compares that with this. The other engines use
this, since they must run where a system forbids compiled code.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from constraints.types import Mask
from engines.errors import GenerationError, UnsupportedModelError
from engines.sampling_params import Sampling
from engines.types import Batch, Ids, Logits, ModelRunner

Weights = NDArray[np.float32]
Noise = NDArray[np.float32]
Places = NDArray[np.intp]

GROUP = 256
"""So many neighbouring ids race as one. A query's masks have whole groups."""


class Draw(NamedTuple):
    """All that decides one token, but its logits. Ids are in order."""

    sampling: Sampling
    noise: Noise | None
    """None takes the best."""
    allowed: Mask
    repeated: Ids
    """Each gets the repetition penalty."""
    biased: Ids
    biases: NDArray[np.float32]
    """They are added next. An id may have several."""


class Ranking(NamedTuple):
    """Asks for the model's own logprobs, and its best `most` tokens among the `listed`."""

    most: int
    listed: Mask


class Query(NamedTuple):
    row: int
    """Of the step's logits. A row has at most one query."""
    draw: Draw | None
    ranking: Ranking | None = None
    wants_probability: bool = False


@dataclass(slots=True)
class Sampled:
    """The answer to a query. Its arrays last until the runner's next step."""

    logits: Logits
    """The model's own, if a ranking was asked for."""
    drawn_from: Logits
    """With the mask, the penalties and the biases."""
    is_finite: bool = True
    token: int = 0
    probability: float = 0
    """If wanted: the token's, of what the filters left, or if greedy at a temperature of 1."""
    log_total: float = 0
    best: Sequence[int] = ()

    @property
    def is_dead_end(self) -> bool:
        """Whether every token was masked or banned."""
        return bool(self.drawn_from[self.token] == -np.inf)

    def rank_only(self, ids: Places, logprobs: Logits) -> None:
        """These take the place of the model's own."""
        self.logits, self.log_total = np.full(len(self.logits), -np.inf, np.float32), 0
        self.logits[ids] = logprobs
        self.best = ids[best_ids(logprobs, len(self.best))].tolist()

    def logprob(self, token: int) -> float:
        return float(self.logits[token] - np.float32(self.log_total))

    def check_finite(self) -> None:
        if not self.is_finite:
            raise GenerationError("The model gave non-finite logits. Its weights may be damaged.")


class StepOutput(NamedTuple):
    samples: list[Sampled]
    hidden: NDArray[np.float32] | None = None
    """As [layers that were asked for, the batch's tokens, width]."""


@runtime_checkable
class SamplingRunner(Protocol):
    def step(
        self,
        batch: Batch,
        queries: Callable[[], Sequence[Query]],
        hidden: tuple[int, ...] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> StepOutput:
        """A pass that ends in sampling. If it can, it calls both functions while it runs.

        Each of `hidden` asks for the residual stream after that many blocks, before any norm.
        """


@dataclass(frozen=True)
class _SampledInNumpy:
    runner: ModelRunner

    def step(
        self,
        batch: Batch,
        queries: Callable[[], Sequence[Query]],
        hidden: tuple[int, ...] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> StepOutput:
        if hidden:
            raise UnsupportedModelError("only the native engine gives hidden states")
        asked = queries()
        meanwhile()
        logits = self.runner.forward(batch)
        return StepOutput([answer(query, logits[query.row]) for query in asked])


def sampling_runner(runner: ModelRunner) -> SamplingRunner:
    return runner if isinstance(runner, SamplingRunner) else _SampledInNumpy(runner)


def in_whole_groups(mask: Mask, vocab_size: int) -> Mask:
    """Nothing past the mask's end, or the vocabulary's, is allowed."""
    padded = np.zeros(vocab_size + -vocab_size % GROUP, np.bool_)
    padded[: min(len(mask), vocab_size)] = mask[:vocab_size]
    return padded


def answer(query: Query, logits: Logits) -> Sampled:
    """Without a ranking, it modifies `logits`."""
    _, draw, ranking, wants_probability = query
    sample = Sampled(logits, logits.copy() if draw and ranking else logits)
    if not np.isfinite(logits).all():
        sample.is_finite = False
        return sample
    if ranking:
        sample.log_total = float(logits.max()) + math.log(_weights(logits, 1).sum())
        listed = np.where(ranking.listed[: len(logits)], logits, -np.inf)
        sample.best = best_ids(listed, ranking.most)
    if draw:
        _adjust(sample.drawn_from, draw)
        sample.token, sample.probability = _choose(sample.drawn_from, draw, wants_probability)
    return sample


def _adjust(logits: Logits, draw: Draw) -> None:
    np.putmask(logits, ~draw.allowed[: len(logits)], -np.inf)
    if len(ids := draw.repeated[draw.repeated < len(logits)]):
        penalty = draw.sampling.repetition_penalty
        logits[ids] *= np.where(logits[ids] > 0, 1 / penalty, penalty)
    is_known = draw.biased < len(logits)  # A draft model may have fewer.
    np.add.at(logits, draw.biased[is_known], draw.biases[is_known])


def _choose(logits: Logits, draw: Draw, wants_probability: bool) -> tuple[int, float]:
    if not np.isfinite(logits[best := int(logits.argmax())]):
        return best, 0
    if draw.noise is None:
        return best, 1 / float(_weights(logits, 1).sum()) if wants_probability else 0
    ids, weights = candidates(logits, draw.sampling)
    token = race(ids, weights, draw.noise)
    if not wants_probability:
        return token, 0
    return token, float(weights[token if ids is None else ids == token].sum() / weights.sum())


def candidates(logits: Logits, sampling: Sampling) -> tuple[Places | None, Weights]:
    """What temperature, top-k, top-p and min-p leave, in that order. None stands for all ids.

    Weights are not normalised. Each filter first drops, in one pass, what cannot matter to it.
    """
    ids = _top_k(logits, sampling.top_k) if 0 < sampling.top_k < len(logits) else None
    weights = _weights(logits if ids is None else logits[ids], sampling.temperature)
    if sampling.top_p >= 1 and not sampling.min_p:
        return ids, weights
    total = float(weights.sum())
    # Lighter tokens cannot add up to the part that is cut. The best token weighs 1.
    light = min(1, max(sampling.min_p, (1 - sampling.top_p) * total / len(weights)))
    places = np.flatnonzero(weights >= light)
    if sampling.top_p < 1:
        heavy = np.sort(weights[places])[::-1]
        last = np.searchsorted(heavy.cumsum(dtype=np.float64), sampling.top_p * total)
        places = places[weights[places] >= heavy[min(int(last), len(heavy) - 1)]]
    return places if ids is None else ids[places], weights[places]


def _weights(logits: Logits, temperature: float) -> Weights:
    weights: Weights = logits - logits.max()
    weights *= np.float32(math.log2(math.e) / temperature)
    return np.exp2(weights, out=weights)


def _top_k(logits: Logits, count: int) -> Places:
    """With any that tie for the last place."""
    tops = logits[: len(logits) - len(logits) % GROUP].reshape(GROUP, -1).max(axis=0)
    bound = np.partition(tops, -count)[-count] if count <= len(tops) else -np.inf
    ids = np.flatnonzero(logits >= bound)
    best: Places = ids[logits[ids] >= np.partition(logits[ids], -count)[-count]]
    return best


def noise_size(vocab_size: int) -> int:
    return -(-vocab_size // GROUP) + GROUP


def race(ids: Places | None, weights: Weights, noise: Noise) -> int:
    """Pick an id in proportion to its weight, by a race on exponential noise.

    Batching changes the last bits of the logits. That shifts every boundary of a cumulative sum,
    but changes a race only in a dead heat, so a seed keeps its reply. Racing groups first, then
    the winner's members, needs hundreds of random numbers rather than one for each token.
    """
    if ids is None:
        groups = np.add.reduceat(weights, np.arange(0, len(weights), GROUP))
    else:
        groups = np.bincount(ids // GROUP, weights)
    start = int((groups / noise[: len(groups)]).argmax()) * GROUP
    if ids is None:
        members = np.arange(start, min(start + GROUP, len(weights)))
        weights = weights[members]
    else:
        own = slice(*np.searchsorted(ids, [start, start + GROUP]))
        members, weights = ids[own], weights[own]
    return int(members[(weights / noise[-GROUP:][members - start]).argmax()])


def log_softmax(logits: Logits) -> Logits:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    logprobs: Logits = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return logprobs


def best_ids(scores: Logits, count: int) -> list[int]:
    """The ids of the `count` highest finite scores, highest first."""
    count = min(count, len(scores))
    if count == 0:
        return []
    best = np.argpartition(scores, -count)[-count:]
    return [int(id_) for id_ in best[np.argsort(-scores[best])] if np.isfinite(scores[id_])]
