"""A step's profile by phase, and its simulation on 16 and 64 threads, on random weights.

python -m benchmarks.phases Qwen3-4B --weights Q4_K_M --workloads stream --depth 4096
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from benchmarks.random_runner import WEIGHTS, RandomModel
from benchmarks.shapes import SHAPES
from benchmarks.simulation import replayed
from benchmarks.task_times import CROWD, WORKLOADS, Phase, StepTimes, batch_at, task_times
from engines.types import PAGE_TOKENS

_STEP = "The step"
SIMULATED = (16, 64)
DEPTH = 512
LEAST_BYTES = 700 * 10**6
"""Of weights, so that one core's caches hold little of them."""


@dataclass(frozen=True)
class Profile:
    """Of a step of the whole model, on `threads`, and as it is cut for others."""

    model: RandomModel
    threads: int
    cuts: dict[int, StepTimes]

    def by_name(self, cut: int, measure: Callable[[Phase], float]) -> dict[str, float]:
        sums = defaultdict[str, float](float)
        for phase in self.cuts[cut].phases:
            sums[phase.name] += self.model.repeats(phase.stage) * measure(phase)
        return sums

    def work(self, cut: int) -> dict[str, float]:
        return self.by_name(cut, lambda phase: float(phase.tasks.sum()))

    def seconds(self) -> dict[str, float]:
        in_phases = self.by_name(self.threads, lambda phase: phase.seconds)
        return in_phases | {"The runner's Python": self.cuts[self.threads].outside}

    def cells(self) -> dict[str, tuple[str, str, str]]:
        """By phase: its milliseconds, its share, and how much of it the threads spent in tasks."""
        seconds, work = self.seconds(), self.by_name(self.threads, lambda phase: phase.busy)
        whole = seconds[_STEP] = sum(seconds.values())
        work[_STEP] = sum(work.values())
        return {
            name: (
                f"{1e3 * own:.3f}",
                f"{own / whole:.1%}",
                f"{work[name] / self.threads / own:.0%}",
            )
            for name, own in seconds.items()
            if own > 0
        }

    def losses(self, cut: int) -> dict[str, float]:
        """Each phase's replayed time beyond the ideal, as a share of the step's.

        The ideal divides the work evenly, and has none of what the finer cut adds to it.
        """
        taken = self.by_name(cut, lambda phase: replayed(phase.tasks.tolist(), cut))
        work = min(self.work(cut), self.work(self.threads), key=lambda own: sum(own.values()))
        whole = sum(taken.values())
        return {name: (taken[name] - work[name] / cut) / whole for name in [*taken, *work]}

    def python_share(self, cut: int) -> float:
        """What the runner's Python, on one thread, adds to the replayed time."""
        taken = self.by_name(cut, lambda phase: replayed(phase.tasks.tolist(), cut))
        return self.cuts[cut].outside / sum(taken.values())

    def lines(self) -> Iterator[str]:
        """A table in Markdown."""
        simulated = {cut: self.losses(cut) for cut in self.cuts if cut != self.threads}
        firsts = {cut: {p.name: p.tasks for p in self.cuts[cut].phases[::-1]} for cut in simulated}
        heads = [f"{cut}: {what}" for cut in simulated for what in ("tasks", "longest µs", "lost")]
        yield from head("Phase", "ms", "Share", "Busy", *heads)
        measured = self.cells()
        whole = measured.pop(_STEP)
        for name in dict.fromkeys(chain(measured, *simulated.values())):
            cells = [*measured.get(name, [""] * 3)]
            for cut, losses in simulated.items():
                tasks = [*firsts[cut].get(name, ())]
                longest, lost = 1e6 * max(tasks, default=0), losses.get(name, 0)
                cells += [str(len(tasks)), f"{longest:.1f}", f"{lost:.1%}"]
            yield row(name, *cells)
        ends = (("", "efficiency", f"{1 - sum(own.values()):.1%}") for own in simulated.values())
        yield row(_STEP, *whole, *chain(*ends))
        for cut in simulated:
            yield f"\nOn {cut} threads, the runner's Python adds {self.python_share(cut):.0%}."


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def head(*cells: str) -> list[str]:
    return [row(*cells), row(*["---"] * len(cells))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=SHAPES, nargs="+")
    parser.add_argument("--weights", choices=WEIGHTS, nargs="+", default=WEIGHTS[:1])
    parser.add_argument("--workloads", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    parser.add_argument("--depth", type=int, default=DEPTH, help="positions before the step")
    parser.add_argument("--tokens", type=int, help="of a prompt's step; else the runner's most")
    parser.add_argument("--megabytes", type=int, default=LEAST_BYTES // 10**6, help="to build")
    parser.add_argument("--threads", type=int, default=1, help="that really run it")
    parser.add_argument("--simulated", type=int, nargs="*", default=SIMULATED)
    parser.add_argument("--seconds", type=float, default=8, help="to measure for each table")
    given = parser.parse_args()
    depth = max(1, given.depth // PAGE_TOKENS) * PAGE_TOKENS  # Recurrent layers resume only there.
    cuts = [given.threads, *given.simulated]
    for shape, weights in ((s, w) for s in given.shapes for w in given.weights):
        model = RandomModel.of(SHAPES[shape], weights, given.megabytes * 1e6)
        runner = model.open(CROWD, max(cuts))
        for workload in given.workloads:
            batch = batch_at(runner, workload, depth, given.tokens or runner.step_tokens)
            times = task_times(runner, batch, cuts, given.threads, given.seconds)
            layers, tokens = len(model.program.decoder.blocks), len(batch[0].tokens) * len(batch)
            print(
                f"\n{shape} at {weights}, {workload}: {tokens} at {depth}, from {layers} layers\n"
            )
            print(*Profile(model, given.threads, times).lines(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
