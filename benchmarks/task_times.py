"""How long each task of a step takes, with a name for each phase."""

import inspect
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import call
from engines.native.compiler.values import I64
from engines.native.runner import NativeRunner
from engines.native.stage import Frame, Stage
from engines.native.targets.target import Target
from engines.native.threads.pool import shared_pool
from engines.native.threads.trace import Trace, ticks
from engines.types import Batch, Span

WORKLOADS = ("prompt", "stream", "crowd")
CROWD = 8
_INTERRUPTION = 50e-6
"""A task that took longer, and twice its best time, is taken to have lost its core meanwhile."""


class Phase(NamedTuple):
    stage: int
    name: str
    tasks: NDArray[np.float64]
    """Each one's seconds."""
    seconds: float
    """From the end of the phase before it to its own, as it ran here."""


def batch_at(runner: NativeRunner, workload: str, depth: int, tokens: int) -> Batch:
    """A step after `depth` positions, whose cache holds zeros. `tokens` are a prompt's."""
    slots, count = CROWD if workload == "crowd" else 1, tokens if workload == "prompt" else 1
    drawn = np.random.default_rng(0).integers(runner.vocab_size, size=(slots, count))
    for slot in range(runner.cache.slots):
        runner.cache.trim(slot, 0)
    for slot in range(slots * bool(depth)):
        runner.cache.open_for_writing(slot, 0, depth)
    return [Span(slot, depth, own.tolist(), 1) for slot, own in enumerate(drawn)]


def task_times(
    runner: NativeRunner, batch: Batch, cuts: Sequence[int], threads: int, rounds: int
) -> dict[int, list[Phase]]:
    """Medians. The step is cut for each count of threads in turn, and runs on `threads`."""
    pool, trace, runs = shared_pool(runner.target), Trace(threads), defaultdict(list)
    runner.use_threads(threads)
    runner.forward(batch)  # It touches its scratch.
    pool.trace = trace
    try:
        for cut in [*dict.fromkeys(cuts)] * rounds:
            runner.use_threads(cut)
            runner.forward(batch)
            runs[cut].append(trace.last_job())
    finally:
        pool.trace = None
    return {cut: [*_phases(runner, np.stack(own))] for cut, own in runs.items()}


def _phases(runner: NativeRunner, runs: NDArray[np.void]) -> Iterator[Phase]:
    tick, last = tick_seconds(runner.target), runs["began"].min(axis=1)
    taken = runs["ended"] - runs["began"]
    is_whole = taken <= np.maximum(2 * taken.min(axis=0), _INTERRUPTION / tick)
    seconds = np.nanmedian(np.where(is_whole, taken, np.nan), axis=0) * tick
    places = runs[0][["stage", "phase"]]
    for start, end in pairwise([0, *np.flatnonzero(places[1:] != places[:-1]) + 1, len(places)]):
        stage, phase = places[start].item()
        name = phase_names(runner.program.stages[stage].stage, runner.target)[phase]
        before, last = last, runs["ended"][:, start:end].max(axis=1)
        yield Phase(stage, name, seconds[start:end], float(np.median(last - before)) * tick)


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
        if outermost:
            sizes[outermost.f_code.co_name.strip("_")] += 1
        if event == "return" and frame is outermost:
            outermost = None

    sys.setprofile(watch)
    try:
        yield sizes
    finally:
        sys.setprofile(None)
