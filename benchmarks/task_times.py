"""How long each task of a step takes, with a name for each phase."""

import inspect
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from statistics import median_low
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engines.cache.pages import PagedKVCache
from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, in_whole_groups, sampling_runner
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.values import I64
from engines.native.runner import NativeRunner
from engines.native.stage import Frame, Stage
from engines.native.targets.target import Target
from engines.native.threads.pool import shared_pool
from engines.native.threads.trace import Trace, ticks
from engines.sampling_params import Sampling
from engines.types import Batch, ModelRunner, Span

WORKLOADS = ("prompt", "stream", "crowd")
CROWD = 8
_MOST_ROUNDS = 25
_LEAST_ROUNDS_TO_REPLAY = 3
"""One interrupted task would hold up all the simulated threads."""
_INTERRUPTION = 50e-6
"""A task that took longer, and twice its best time, is taken to have lost its core meanwhile."""


class Phase(NamedTuple):
    stage: int
    name: str
    tasks: NDArray[np.float64]
    """Each one's seconds."""
    seconds: float
    """From the end of the phase before it to its own, as it ran here."""
    busy: float
    """The sum of its tasks' seconds in that run."""


class StepTimes(NamedTuple):
    phases: list[Phase]
    outside: float
    """The runner's seconds before the first task and after the last."""


def batch_at(runner: ModelRunner, workload: str, depth: int, tokens: int) -> Batch:
    """A step after `depth` positions, which it puts in the cache. `tokens` are a prompt's."""
    slots, count = CROWD if workload == "crowd" else 1, tokens if workload == "prompt" else 1
    drawn = np.random.default_rng(0).integers(runner.vocab_size, size=(slots, count))
    for slot in range(runner.cache.slots):
        runner.cache.trim(slot, 0)
    for slot in range(slots * bool(depth)):
        if isinstance(runner.cache, PagedKVCache):  # Zeros take as long to read as anything.
            runner.cache.open_for_writing(slot, 0, depth)
        elif slot:
            runner.cache.copy(0, slot, depth)
        else:
            runner.forward([Span(0, 0, [1] * depth, 1)])
    return [Span(slot, depth, own.tolist(), 1) for slot, own in enumerate(drawn)]


def sampled_step(runner: ModelRunner, batch: Batch) -> Callable[[], float]:
    """Runs it, with a token drawn for each span, and gives the seconds."""
    allowed = in_whole_groups(np.ones(runner.vocab_size, np.bool_), runner.vocab_size)
    sampler = Sampler(Sampling(temperature=0.7, top_p=0.9, seed=0), [], runner.vocab_size)
    queries = [Query(row, sampler.draw([], allowed)) for row in range(len(batch))]
    step, cache = sampling_runner(runner).step, runner.cache

    def run() -> float:
        spans = [*batch]
        for index, span in enumerate(batch):
            # Only one in 64 of a reply's steps gets a new page, so this one takes its second place.
            if len(span.tokens) == 1 and isinstance(cache, PagedKVCache):
                cache.open_for_writing(span.slot, span.start, span.start + 1)
                spans[index] = replace(span, start=span.start + 1)
        started = time.perf_counter()
        step(spans, lambda: queries)
        return time.perf_counter() - started

    return run


def rounds_within(seconds: float, least: int = 1) -> Iterator[int]:
    """Past the `least`, it starts none that would likely end too late."""
    started = time.perf_counter()
    for done in range(_MOST_ROUNDS):
        if done >= least and (time.perf_counter() - started) * (done + 1) / done > seconds:
            return
        yield done


def task_times(
    runner: NativeRunner, batch: Batch, cuts: Sequence[int], threads: int, seconds: float
) -> dict[int, StepTimes]:
    """Medians. The step is cut for each count of threads in turn, and runs on `threads`."""
    pool, trace, step = shared_pool(runner.target), Trace(threads), sampled_step(runner, batch)
    runs, totals = defaultdict(list), defaultdict(list)
    rounds = rounds_within(seconds, _LEAST_ROUNDS_TO_REPLAY if len({*cuts}) > 1 else 1)
    pool.trace = trace
    try:
        for cut in (cut for _ in rounds for cut in dict.fromkeys(cuts)):
            runner.use_threads(cut)
            totals[cut].append(step())
            runs[cut].append(trace.last_job())
    finally:
        pool.trace = None
    return {cut: _step_times(runner, np.stack(own), totals[cut]) for cut, own in runs.items()}


def _step_times(runner: NativeRunner, runs: NDArray[np.void], totals: list[float]) -> StepTimes:
    tick, taken = tick_seconds(runner.target), runs["ended"] - runs["began"]
    is_whole = taken <= np.maximum(2 * taken.min(axis=0), _INTERRUPTION / tick)
    seconds = np.nanmedian(np.where(is_whole, taken, np.nan), axis=0) * tick
    # Phases are timed in one real step, since their own medians would hide every stall.
    typical = totals.index(median_low(totals))
    tasks, places, phases = runs[typical], runs[0][["stage", "phase"]], []
    last, stages = tasks["began"].min(), runner.program.stages
    for start, end in pairwise([0, *np.flatnonzero(places[1:] != places[:-1]) + 1, len(places)]):
        stage, phase = places[start].item()
        name = f"Sampling {phase + 1}"
        if stage < len(stages):
            name = phase_names(stages[stage].stage, runner.target)[phase]
        before, last = last, tasks["ended"][start:end].max()
        busy = taken[typical, start:end].sum() * tick
        phases.append(Phase(stage, name, seconds[start:end], (last - before) * tick, busy))
    inside = (runs["ended"].max(axis=1) - runs["began"].min(axis=1)) * tick
    return StepTimes(phases, median_low(totals - inside))


@dataclass(frozen=True)
class _Ticks(Kernel):
    PARAMETERS = {"out": I64}

    def emit(self, code: Code) -> None:
        code.arrays["out"][0] = ticks(code)


@cache
def tick_seconds(target: Target) -> float:
    def read() -> tuple[float, float, int]:
        before = time.perf_counter()
        call(_Ticks(), target, out=(out := np.zeros(1, np.int64)))
        return time.perf_counter() - before, before, int(out[0])

    _, began, first = min(read() for _ in range(5))
    time.sleep(0.1)
    _, ended, last = min(read() for _ in range(5))
    return (ended - began) / (last - first)


@cache
def phase_names(stage: Stage, target: Target) -> list[str]:
    """Such as "Attention 2 qkv: multiply_band": its operation, its number, and its main call."""
    names: list[str] = []

    class Naming(Kernel):
        PARAMETERS = Stage.PARAMETERS

        def emit(self, code: Code) -> None:
            frame = Frame(code, stage.resources)
            plain = frame.phase

            @contextmanager
            def named(*arguments: Any, **options: Any) -> Iterator[Any]:
                operation, *parts = _owners(sys._getframe())
                with plain(*arguments, **options) as task, _calls() as calls:
                    yield task
                place = " ".join([operation, str(len(names) + 1), *parts])
                names.append(": ".join([place, *dict(calls.most_common(1))]))

            frame.phase = named
            stage.operation.emit(frame)

    Code(Naming(), target)
    return names


def _is_operation(frame: FrameType) -> bool:
    return ".ops." in frame.f_globals.get("__name__", "") and "self" in frame.f_locals


def _owners(frame: FrameType | None) -> list[str]:
    """The class of the operation that is being emitted, and the attributes down to this part."""
    owners: list[Any] = []
    while frame:
        owners += [frame.f_locals["self"]] if _is_operation(frame) else []
        frame = frame.f_back
    owners = [own for own in reversed(owners) if type(own).__name__ != "Residual"] or owners
    parts = (name for a, b in pairwise(owners) for name, own in vars(a).items() if own is b)
    return [type(owners[0]).__name__, *(name.strip("_") for name in parts)]


@contextmanager
def _calls() -> Iterator[Counter[str]]:
    """The operations' methods that are called meanwhile, by how much Python each of them runs."""
    sizes, outermost = Counter[str](), None

    def watch(frame: FrameType, event: str, _: object) -> None:
        nonlocal outermost
        is_resumed = frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "call" and not outermost and not is_resumed and _is_operation(frame):
            outermost = frame
        if outermost and (name := outermost.f_code.co_name).isidentifier() and name != "emit":
            sizes[name.strip("_")] += 1
        if event == "return" and frame is outermost:
            outermost = None

    sys.setprofile(watch)
    try:
        yield sizes
    finally:
        sys.setprofile(None)
