"""The time of a step in which only one thread works, with a real engine on random weights.

python -m benchmarks.serial_time

That is all between one pass's last task and the next one's first, and sampling's phases of one
task. The head is far larger than the CPU's caches, so Python runs cold, as after a real model.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.phases import row
from benchmarks.random_runner import RandomModel, vocabulary_of
from benchmarks.shapes import SHAPES
from benchmarks.task_times import tick_seconds
from engines.cache.budget import CacheBudget
from engines.generation.engine import Engine
from engines.native.runner import NativeRunner
from engines.native.threads.job import StepJob
from engines.native.threads.pool import shared_pool
from engines.native.threads.trace import Trace
from engines.sampling_params import Sampling
from engines.types import GenerationRequest

VOCAB_SIZE = 150_000
_SHAPE = SHAPES["Qwen3-4B"] | {
    "vocab_size": VOCAB_SIZE, "hidden_size": 1024, "intermediate_size": 1024,
    "num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2,
}  # fmt: skip
STREAMS, DEPTHS = (1, 16), (300, 4000)
_STEPS = 80

Tasks = NDArray[np.void]


class SerialTime(NamedTuple):
    """Medians, in seconds."""

    streams: int
    depth: int
    between_passes: float
    in_sampling: float


def serial_times() -> Iterator[SerialTime]:
    """It needs two threads or more."""
    model = RandomModel.of(_SHAPE, "q8", 2**30)
    runner = model.open(max(STREAMS))
    cost = model.whole.token_cost(runner.target)
    engine = Engine(
        runner, vocabulary_of(VOCAB_SIZE), CacheBudget(2**30), draft_cost=cost, queue_seconds=None
    )
    with closing(engine):
        for streams, depth in ((s, d) for s in STREAMS for d in DEPTHS):
            asyncio.run(_replies(engine, streams, depth, 1))  # Then the prompts are cached.
            with _traced(runner) as passes:
                asyncio.run(_replies(engine, streams, depth, _STEPS))
            yield SerialTime(streams, depth, *_medians(runner, passes))


async def _replies(engine: Engine, streams: int, depth: int, tokens: int) -> None:
    async def read(seed: int) -> None:
        prompt = tuple(np.random.default_rng(seed).integers(VOCAB_SIZE, size=depth).tolist())
        sampling = Sampling(temperature=0.7, top_p=0.9, seed=seed)
        async for _ in engine.submit(GenerationRequest(prompt, sampling, tokens, ignores_end=True)):
            pass

    await asyncio.gather(*map(read, range(streams)))


@contextmanager
def _traced(runner: NativeRunner) -> Iterator[list[Tasks]]:
    """Each pass's tasks are read while the next one runs, so that this adds little between them."""
    pool, passes = shared_pool(runner.target), list[Tasks]()
    run, traces = pool.run, [Trace(runner.threads), Trace(runner.threads)]

    def traced(job: StepJob, threads: int, meanwhile: Callable[[], None] | None = None) -> None:
        def read_first() -> None:
            passes.append(traces[1].last_job())
            if meanwhile:
                meanwhile()

        traces.reverse()
        pool.trace = traces[0]
        run(job, threads, read_first)

    vars(pool)["run"] = traced
    try:
        yield passes
    finally:
        del vars(pool)["run"]
        pool.trace = None


def _medians(runner: NativeRunner, passes: list[Tasks]) -> tuple[float, float]:
    passes, tick = [own for own in passes if len(own)], tick_seconds(runner.target)
    gaps = (later["began"].min() - own["ended"].max() for own, later in pairwise(passes))
    return median(gaps) * tick, median(map(_lone_ticks, passes)) * tick


def _lone_ticks(tasks: Tasks) -> int:
    """Of the last stage's phases that have one task."""
    sampling = tasks[tasks["stage"] == tasks["stage"][-1]]
    lone = sampling[np.bincount(sampling["phase"])[sampling["phase"]] == 1]
    return int((lone["ended"] - lone["began"]).sum())


def lines() -> Iterator[str]:
    """A table in Markdown."""
    yield row("Streams", "Context", "Between passes, ms", "In sampling, ms", "On one thread, ms")
    yield row(*["---"] * 5)
    for streams, depth, *seconds in serial_times():
        yield row(str(streams), str(depth), *(f"{1e3 * s:.3f}" for s in (*seconds, sum(seconds))))


if __name__ == "__main__":
    for line in lines():
        print(line, flush=True)
