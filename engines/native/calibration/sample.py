"""Texts on their way through a model. All pass one stage before any enters the next.

So only one stage's weights are in memory, and they can be rounded once their inputs are known.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from engines.native.compiler.jit import address_of
from engines.native.compiler.store import KernelStore
from engines.native.precision import CAREFUL, Precision, Precisions, everywhere
from engines.native.program import PlacedStage, Stages
from engines.native.resources import Scratch, Step
from engines.native.targets.target import Target
from engines.native.threads.pool import shared_pool
from engines.native.workspace import Workspace
from engines.system.buffers import mapped
from engines.weights.conversion import Conversion

P = TypeVar("P", bound=Stages)


class NoiseLimits(NamedTuple):
    """The most noise that a stage may add to the residual stream, as a share of its square."""

    stage: float
    with_8_bit_cache: float


@dataclass(frozen=True)
class Blueprint(Generic[P]):
    """A model in one dtype, at any precision."""

    program: Callable[[Precisions], P]
    steps: Callable[[P, Conversion], tuple[Workspace, Sequence[Step]]]
    """For a program, and a conversion that has its tables. A trial reads only the first."""
    limits: NoiseLimits | None = None
    """In place of those for a model that writes."""


class Sample:
    def __init__(
        self,
        blueprint: Blueprint[P],
        conversion: Conversion,
        target: Target,
        store: KernelStore,
    ) -> None:
        self.target, self.limits, self._store = target, blueprint.limits, store
        self._program = cache(lambda precision: blueprint.program(everywhere(precision)))
        # Its scratch and its pages have room for those of any coarser one.
        self.program: Stages = self._program(CAREFUL)
        self._workspace, self.steps = blueprint.steps(self._program(CAREFUL), conversion)
        most = max(stage.resources.weight_bytes for stage in self.program.kinds)
        self.weights = mapped(most, is_huge=True)
        """Of the stage that the texts stand before."""

    def placed(self, number: int, precision: Precision) -> PlacedStage:
        stage = self._program(precision).stages[number].stage
        return replace(self.program.stages[number], stage=stage)

    def run(self, placed: PlacedStage, step: Step, matrices: int | None = None) -> None:
        function = address_of(placed.stage, self.target, self._store)
        job = self._workspace.job(placed, function, self.weights, matrices)
        with self._workspace.on(step):
            shared_pool(self.target, self._store).run(job, step.threads)

    @contextmanager
    def tried(self, placed: PlacedStage, step: Step, matrices: int | None = None) -> Iterator[None]:
        """Runs it, and afterwards puts the texts back before the stage."""
        undo = self.bookmark(step)
        self.run(placed, step, matrices)
        yield
        undo()

    @staticmethod
    def bookmark(step: Step) -> Callable[[], None]:
        """What it returns puts the texts back where they are now."""
        before = [rows.copy() for rows in step.carried]

        def undo() -> None:
            for rows, kept in zip(step.carried, before, strict=True):
                rows[:] = kept

        return undo

    def bytes_of(self, scratch: Scratch) -> NDArray[np.uint8]:
        capacity = self._workspace.capacity
        offset, rows = scratch.offset.at(capacity), scratch.rows.at(capacity)
        return self._workspace.scratch[offset:][: 4 * scratch.width * rows]
