"""What this machine does on random weights, in Markdown. It needs no network, and under 8 minutes.

python -m benchmarks.machine > machine.md
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeAlias

import psutil

from benchmarks import serial_time
from benchmarks.phases import DEPTH, LEAST_BYTES, SIMULATED, Profile, head, row
from benchmarks.random_runner import WEIGHTS, RandomModel
from benchmarks.shapes import SHAPES
from benchmarks.simulation import PHASE, TRANSFER
from benchmarks.task_times import CROWD, WORKLOADS, batch_at, task_times
from engines.native.limits import bytes_a_second, products_a_second
from engines.native.step_size import step_bytes, step_tokens
from engines.native.targets.host import host_targets
from engines.native.targets.target import Target
from engines.system.cores import default_threads
from engines.system.memory import available_memory, return_freed_memory
from engines.system.numa import nodes_of
from server.report import Row, machine_rows, table

Part: TypeAlias = Callable[[float], Iterator[str]]
"""Gives its lines, and aims to measure for no more than that many seconds."""

_SECONDS = 450
_MODELS = [
    ("Qwen3-4B", "q8"), ("Qwen3-30B-A3B", "Q4_K_M"), ("Qwen3-4B", "Q4_K_M"),
    ("Qwen3-30B-A3B", "q8"), ("Qwen3.5-0.8B", "q8"), ("SmolLM2-360M", "q8"),
]  # fmt: skip
_TORCH_SHAPES = ("SmolLM2-360M", "Qwen3-4B")
_BYTES_A_THREAD = 128 * 10**6
"""What a token is to read: several times the largest caches."""
_MOST_BYTES = 12 * 10**9
_RUNTIME_BYTES = 400 * 10**6


def thread_counts(most: int) -> list[int]:
    return [2**power for power in range((most - 1).bit_length())] + [most]


def limits(target: Target, threads: int, _seconds: float) -> Iterator[str]:
    nodes = nodes_of(range(psutil.cpu_count() or 1))
    rows = {
        "Target": target.name,
        "Threads": str(threads),
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "NUMA nodes": str(len(nodes) or "Unknown"),
    }
    yield table([*machine_rows(), *(Row(*own) for own in rows.items())]) + "\n"
    yield from head("Threads", "Reading, GB/s", "Products of bytes, G/s")
    size = min(max(LEAST_BYTES, _BYTES_A_THREAD * threads), _MOST_BYTES, available_memory() // 3)
    for count in thread_counts(threads):
        own = min(size, max(LEAST_BYTES, _BYTES_A_THREAD * count))
        speeds = bytes_a_second(target, count, own), products_a_second(target, count)
        yield row(str(count), *(f"{speed / 1e9:,.1f}" for speed in speeds))


def native(
    shape: dict[str, Any], weights: str, target: Target, threads: int, seconds: float
) -> Iterator[str]:
    least = RandomModel.of(shape, weights, 0)
    scratch = step_bytes(least.program, step_tokens(least.program, max(threads, *SIMULATED)))
    room = available_memory() - scratch - _RUNTIME_BYTES
    if least.program.weight_bytes > room:
        yield "Skipped: there is too little memory."
        return
    wanted = max(LEAST_BYTES, _BYTES_A_THREAD * threads / least.whole.read_share)
    model = RandomModel.of(shape, weights, min(wanted, _MOST_BYTES, room / 2))
    yield from _measured(model, target, threads, seconds / 2)
    return_freed_memory()
    model = RandomModel.of(shape, weights, min(LEAST_BYTES, room / 2))
    yield from _simulated(model, target, seconds / 2)


def _measured(model: RandomModel, target: Target, threads: int, seconds: float) -> Iterator[str]:
    runner, counts = model.open(CROWD, threads, target=target), thread_counts(threads)
    layers = (len(own.decoder.blocks) for own in (model.program, model.whole))
    yield "Tokens a second, from {} of its {} layers:\n".format(*layers)
    yield from head("Threads", *WORKLOADS)
    profiles, each = dict[int, list[Profile]](), seconds / len(counts) / len(WORKLOADS)
    for count in counts:
        profiles[count], speeds = [], []
        for workload in WORKLOADS:
            batch = batch_at(runner, workload, DEPTH, step_tokens(model.program, count))
            profile = Profile(model, count, task_times(runner, batch, [count], count, each))
            profiles[count].append(profile)
            speeds.append(len(batch) * len(batch[0].tokens) / sum(profile.seconds().values()))
        yield row(str(count), *(f"{speed:,.1f}" for speed in speeds))
    yield f"\nOn {threads} threads, each phase's share, and how busy it kept them:\n"
    yield from head("Phase", *WORKLOADS)
    cells = [profile.cells() for profile in profiles[threads]]
    for name in dict.fromkeys(name for own in cells for name in own):
        yield row(name, *(", ".join(own.get(name, ())[1:]) for own in cells))


def _simulated(model: RandomModel, target: Target, seconds: float) -> Iterator[str]:
    runner = model.open(CROWD, max(SIMULATED), target=target)
    each = seconds / len(SIMULATED) / len(WORKLOADS)
    yield (
        f"\nA simulation, with {PHASE * 1e6:g} µs for each phase, {TRANSFER * 1e9:g} ns for each "
        "counter that moves between cores, and no limit on memory bandwidth:\n"
    )
    yield from head(
        "Workload", "Threads", "Efficiency", "Most is lost in", "The runner's Python adds"
    )
    for workload, cut in ((w, c) for w in WORKLOADS for c in SIMULATED):
        batch = batch_at(runner, workload, DEPTH, step_tokens(model.program, cut))
        profile = Profile(model, 1, task_times(runner, batch, [1, cut], 1, each))
        losses = profile.losses(cut)
        worst, efficiency = max(losses, key=losses.__getitem__), 1 - sum(losses.values())
        cells = f"{efficiency:.0%}", f"{worst} ({losses[worst]:.0%})"
        yield row(workload, str(cut), *cells, f"{profile.python_share(cut):.0%}")


def serial(_seconds: float) -> Iterator[str]:
    if default_threads() < 2 or available_memory() < 2 * _RUNTIME_BYTES + LEAST_BYTES:
        yield "Skipped: there is only one thread, or too little memory."
    else:
        yield from serial_time.lines()


def on_torch(shapes: Mapping[str, dict[str, Any]], device: str, seconds: float) -> Iterator[str]:
    if not (find_spec("torch") and find_spec("transformers")):
        yield "Skipped: torch or transformers is not installed."
        return
    from benchmarks import torch_speed

    yield from torch_speed.lines(shapes, device, seconds)


def report(parts: Sequence[tuple[str, Part]], seconds: float) -> None:
    """Each part has a process of its own, which gives its memory back and can be cut short."""
    deadline = time.monotonic() + seconds
    for done, (title, part) in enumerate(parts):
        print(f"\n## {title}\n", flush=True)
        left = deadline - time.monotonic()
        share = left / (len(parts) - done)
        # Building and compiling take the other half. A slow machine leaves out the last parts.
        process = multiprocessing.get_context("spawn").Process(
            target=_print, args=(part, share / 2), daemon=True
        )
        process.start()
        process.join(max(0, min(left, max(share, seconds / 3))))
        if process.is_alive():
            process.kill()
            process.join()
            print("\nStopped: its time ran out. Raise --seconds, or name fewer --shapes.")
        elif process.exitcode:
            print(f"\nFailed, with the status {process.exitcode}.")


def _print(part: Part, seconds: float) -> None:
    for line in part(seconds):
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", help="in place of the usual ones")
    parser.add_argument("--weights", choices=WEIGHTS, nargs="+", default=WEIGHTS, help="for those")
    parser.add_argument("--threads", type=int, default=default_threads(), help="the most")
    targets = {target.name: target for target in host_targets()}
    parser.add_argument("--target", choices=targets, default=next(iter(targets)))
    parser.add_argument("--device", default="auto", help="torch's. With auto, only a GPU is timed")
    parser.add_argument("--seconds", type=float, default=_SECONDS, help="for all of it, at most")
    given = parser.parse_args()
    models = [(s, w) for s in given.shapes for w in given.weights] if given.shapes else _MODELS
    for_torch = {name: SHAPES[name] for name in given.shapes or _TORCH_SHAPES}
    machine = targets[given.target], given.threads
    parts: list[tuple[str, Part]] = [
        ("The machine", partial(limits, *machine)),
        ("The torch engine", partial(on_torch, for_torch, given.device)),
        *((f"{s} at {w}", partial(native, SHAPES[s], w, *machine)) for s, w in models),
        ("The time of a step in which only one thread works", serial),
    ]
    print(f"# Random weights, after {DEPTH} tokens of context\n")
    print(f"A prompt is read, a stream is one reply, and a crowd is {CROWD} replies at once.")
    print(f"Other programs were using {psutil.cpu_percent(0.5):.0f}% of the CPUs at the start.")
    report(parts, given.seconds)


if __name__ == "__main__":
    main()
