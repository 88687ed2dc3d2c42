"""What a model's own drafter gains at a set rate of acceptance, on random weights.

python -m benchmarks.drafter Qwen3.5-4B --weights Q4_K_M --rates 0.8 0

The drafter really runs. Each of its guesses is then replaced: with that chance by the token that a
first run without it wrote there, and otherwise by a wrong one. Both runs must write the same.
"""

import argparse
import asyncio
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random
from statistics import median

from benchmarks.phases import head, row
from benchmarks.random_runner import WEIGHTS, RandomModel, vocabulary_of
from benchmarks.rounds import in_turns
from benchmarks.shapes import SHAPES
from engines.cache.budget import CacheBudget
from engines.generation.engine import Engine
from engines.generation.proposer import DraftQuery
from engines.generation.sampling import Sampled
from engines.native.runner import NativeRunner
from engines.sampling_params import Sampling
from engines.types import GenerationRequest, Span

_PROMPT_TOKENS, _MOST_VERIFIED = 64, 8
_BUILT_BYTES = 3 * 10**9


class _Oracle:
    def __init__(self, runner: NativeRunner) -> None:
        assert runner.drafter
        self.rate, self.text, self._rng = 0.0, list[int](), Random(0)
        self._propose = runner.drafter.propose
        vars(runner.drafter)["propose"] = self._replaced

    def _replaced(self, asks: Sequence[DraftQuery]) -> list[Sampled]:
        for (job, draft, _), sample in zip(asks, samples := self._propose(asks), strict=True):
            right = self.text[len(job.tokens) + len(draft)]
            sample.token = right if self._rng.random() < self.rate else right ^ 1
            sample.probability = 0.5  # It tells nothing, where a trained drafter's does.
        return samples


def _engine(model: RandomModel, runner: NativeRunner) -> Engine:
    cost, vocabulary = model.program.token_cost(runner.target), vocabulary_of(runner.vocab_size)
    return Engine(runner, vocabulary, CacheBudget(2**30), draft_cost=cost, queue_seconds=None)


async def _written(engine: Engine, request: GenerationRequest) -> tuple[list[int], float]:
    """The whole text, and the tokens a second after the first."""
    timed = [(time.perf_counter(), delta) async for delta in engine.submit(request)]
    reply = [token.id for _, delta in timed for token in delta.tokens]
    return [*request.prompt, *reply], (len(reply) - 1) / (timed[-1][0] - timed[0][0])


def _gains(model: RandomModel, plain: NativeRunner, given: argparse.Namespace) -> None:
    drafted, rng = model.open(1, has_drafter=True), Random(0)
    oracle, speeds = _Oracle(drafted), {rate: list[float]() for rate in [None, *given.rates]}
    with closing(_engine(model, plain)) as without, closing(_engine(model, drafted)) as engine:
        for seed in range(given.rounds):
            prompt = tuple(rng.choices(range(plain.vocab_size), k=_PROMPT_TOKENS))
            sampling = Sampling(temperature=0.7, top_p=0.9, seed=seed)
            request = GenerationRequest(prompt, sampling, given.tokens, ignores_end=True)
            oracle.text, speed = asyncio.run(_written(without, request))
            speeds[None].append(speed)
            for oracle.rate in given.rates:  # Each has a key, so none drafts from another's reply.
                own = replace(request, owner=str(oracle.rate))
                text, speed = asyncio.run(_written(engine, own))
                assert text == oracle.text
                speeds[oracle.rate].append(speed)
    print(*head("Acceptance", "Tokens/s", "Ratio"), sep="\n")
    for rate, found in speeds.items():
        ratio = median(ours / theirs for ours, theirs in zip(found, speeds[None], strict=True))
        name = "No drafter" if rate is None else f"{rate:.0%}"
        print(row(name, f"{median(found):.1f}", f"{ratio:.2f}"))


def _verifying(runner: NativeRunner) -> None:
    """Each count's step, with logits for all of its tokens."""
    tokens = Random(0).choices(range(runner.vocab_size), k=_PROMPT_TOKENS + _MOST_VERIFIED + 1)
    runner.forward([Span(0, 0, tokens[:_PROMPT_TOKENS], 0)])

    def step(count: int) -> None:
        own = tokens[_PROMPT_TOKENS:][:count]
        runner.forward([Span(0, _PROMPT_TOKENS, own, count, drafted=count - 1)])

    ways = {str(count): partial(step, count) for count in range(1, _MOST_VERIFIED + 1)}
    seconds = [own for own, _ in in_turns(ways, 7, settling=0).values()]
    print(*head("Tokens verified", *ways), sep="\n")
    print(row("ms", *(f"{1e3 * own:.0f}" for own in seconds)), end="\n\n")
    runner.cache.trim(0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=[name for name in SHAPES if name.startswith("Qwen3.5")])
    parser.add_argument("--weights", choices=WEIGHTS, default=WEIGHTS[1])
    parser.add_argument("--rates", type=float, nargs="+", default=[0.8, 0])
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    model = RandomModel.of(SHAPES[given.shape], given.weights, _BUILT_BYTES).at_full_depth()
    _verifying(plain := model.open(1))
    _gains(model, plain, given)


if __name__ == "__main__":
    main()
