"""A step's profile by phase, and its simulation on 16 and 64 threads, on random weights.

python -m benchmarks.phases Qwen3-4B --weights Q4_K_M --workloads stream --depth 4096
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.random_runner import WEIGHTS, RandomModel
from benchmarks.shapes import SHAPES
from benchmarks.simulation import replayed
from benchmarks.task_times import CROWD, WORKLOADS, Phase, batch_at, task_times
from engines.native.runner import NativeRunner
from engines.types import PAGE_TOKENS, STEP_TOKENS, Batch

SIMULATED = (16, 64)


@dataclass(frozen=True)
class Profile:
    """Of a step of the whole model."""

    repeats: Sequence[float]
    threads: int
    cuts: dict[int, list[Phase]]

    @classmethod
    def of(
        cls,
        model: RandomModel,
        runner: NativeRunner,
        batch: Batch,
        threads: int,
        simulated: Sequence[int],
        rounds: int,
    ) -> "Profile":
        cuts = task_times(runner, batch, [threads, *simulated], threads, rounds)
        return cls(model.repeats, threads, cuts)

    def by_name(self, cut: int, measure: Callable[[Phase], float]) -> dict[str, float]:
        sums = defaultdict[str, float](float)
        for phase in self.cuts[cut]:
            sums[phase.name] += self.repeats[phase.stage] * measure(phase)
        return sums

    def work(self, cut: int) -> dict[str, float]:
        return self.by_name(cut, lambda phase: float(phase.tasks.sum()))

    def seconds(self) -> dict[str, float]:
        return self.by_name(self.threads, lambda phase: phase.seconds)

    def losses(self, cut: int) -> dict[str, float]:
        """Each phase's replayed time beyond the ideal, as a share of the step's.

        The ideal divides the work evenly, and has none of what the finer cut adds to it.
        """
        taken = self.by_name(cut, lambda phase: replayed(phase.tasks.tolist(), cut))
        work = min(self.work(cut), self.work(self.threads), key=lambda own: sum(own.values()))
        whole = sum(taken.values())
        return {name: (taken[name] - work[name] / cut) / whole for name in [*taken, *work]}

    def efficiency(self, cut: int) -> float:
        return 1 - sum(self.losses(cut).values())

    def lines(self) -> Iterator[str]:
        """A table in Markdown."""
        seconds, work = self.seconds(), self.work(self.threads)
        simulated = {cut: self.losses(cut) for cut in self.cuts if cut != self.threads}
        firsts = {cut: {p.name: p.tasks for p in own[::-1]} for cut, own in self.cuts.items()}
        heads = [f"{cut}: {what}" for cut in simulated for what in ("tasks", "longest µs", "lost")]
        yield row("Phase", "ms", "Share", "Busy", *heads)
        yield row(*["---"] * (4 + len(heads)))
        whole = sum(seconds.values())
        for name in dict.fromkeys(name for cut in self.cuts for name in self.work(cut)):
            busy = work[name] / self.threads / (seconds[name] or 1)
            cells = [f"{1e3 * seconds[name]:.3f}", f"{seconds[name] / whole:.1%}", f"{busy:.0%}"]
            for cut, losses in simulated.items():
                tasks = [*firsts[cut].get(name, ())]
                longest, lost = 1e6 * max(tasks, default=0), losses.get(name, 0)
                cells += [str(len(tasks)), f"{longest:.1f}", f"{lost:.1%}"]
            yield row(name, *cells)
        ends = [
            cell for cut in simulated for cell in ("", "efficiency", f"{self.efficiency(cut):.1%}")
        ]
        busy = sum(work.values()) / self.threads / whole
        yield row("The step", f"{1e3 * whole:.3f}", "100%", f"{busy:.0%}", *ends)


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=SHAPES, nargs="+")
    parser.add_argument("--weights", choices=WEIGHTS, nargs="+", default=WEIGHTS[:1])
    parser.add_argument("--workloads", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    parser.add_argument("--depth", type=int, default=512, help="positions before the step")
    parser.add_argument("--tokens", type=int, default=STEP_TOKENS, help="of a prompt's step")
    parser.add_argument("--megabytes", type=int, default=700, help="of weights to build")
    parser.add_argument("--threads", type=int, default=1, help="that really run it")
    parser.add_argument("--simulated", type=int, nargs="*", default=SIMULATED)
    parser.add_argument("--rounds", type=int, default=0, help="3 for a prompt, and else 15")
    given = parser.parse_args()
    depth = max(1, given.depth // PAGE_TOKENS) * PAGE_TOKENS  # Recurrent layers resume only there.
    for shape, weights in ((s, w) for s in given.shapes for w in given.weights):
        model = RandomModel.of(SHAPES[shape], weights, given.megabytes * 1e6)
        runner = model.open(CROWD, max([given.threads, *given.simulated]))
        for workload in given.workloads:
            batch = batch_at(runner, workload, depth, given.tokens)
            rounds = given.rounds or (3 if workload == "prompt" else 15)
            profile = Profile.of(model, runner, batch, given.threads, given.simulated, rounds)
            layers = len(model.program.decoder.blocks)
            print(f"\n{shape} at {weights}, {workload} at {depth}, from {layers} layers\n")
            print(*profile.lines(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
