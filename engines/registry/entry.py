"""A served model, and the instance that runs it. Only the event loop touches them."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from engines.files.progress import Progress
from engines.loading.choice import Choice
from engines.loading.model import Loaded, LoadedModel
from engines.options import ModelSpec

State = Literal["unloaded", "loading", "loaded"]


@dataclass(eq=False)
class Instance:
    """One set of weights and its cache, for all models that load alike."""

    spec: ModelSpec
    """Of the one that used it last."""
    choice: Choice | None = None
    """How it runs, or would. None until its files have been looked at."""
    model: Loaded | None = None
    load: asyncio.Task[None] | None = None
    progress: Progress | None = None
    listeners: list[asyncio.Queue[Progress | None]] = field(default_factory=list)
    leases: int = 0
    last_used: float = 0
    idle_timer: asyncio.TimerHandle | None = None
    own_idle_time: float = math.inf
    """The longest of its models'."""
    asked_idle_time: float | None = None
    """By a request. It lasts until the model is unloaded."""
    is_retired: bool = False
    """Then no name leads to it, and it goes once its requests have ended."""
    is_outdated: bool = False
    """Whether its source has other files by now."""

    @property
    def idle_time(self) -> float:
        if self.is_retired:
            return 0
        return self.own_idle_time if self.asked_idle_time is None else self.asked_idle_time

    @property
    def sees(self) -> bool:
        """False until it has been planned. A load may still find its processor's files wanting."""
        if self.model:
            return isinstance(self.model, LoadedModel) and bool(self.model.text.image_input)
        return bool(self.choice and self.choice.sizing.plan.sees)

    @property
    def state(self) -> State:
        return "loaded" if self.model else "loading" if self.load else "unloaded"

    @property
    def busy(self) -> bool:
        return bool(self.leases or self.load)

    def runs_as(self, other: "Instance") -> bool:
        """Whether both come to the same engine, dtype and context."""
        return bool(self.choice and other.choice and self.choice.outcome == other.choice.outcome)

    def serve(self, specs: Sequence[ModelSpec]) -> None:
        """Takes on the settings of the models that share it, if there are any."""
        if specs:
            self.spec = specs[0]
            self.own_idle_time = max(spec.idle_time or math.inf for spec in specs)

    def publish(self, progress: Progress) -> None:
        self.progress = progress
        for listener in self.listeners:
            listener.put_nowait(progress)


@dataclass(frozen=True, eq=False)
class Entry:
    spec: ModelSpec
    instance: Instance

    @property
    def choice(self) -> Choice | None:
        return self.instance.choice

    @property
    def state(self) -> State:
        return self.instance.state

    @property
    def sees(self) -> bool:
        return self.instance.sees

    @property
    def context(self) -> int | None:
        """None until it has been planned, and for a model of sound."""
        if not self.choice or self.choice.is_for_audio:
            return None
        return self.spec.context_within(self.choice.sizing.context)
