import asyncio
import math
from dataclasses import dataclass, field
from typing import Literal

from engines.files.progress import Progress
from engines.loading.choice import Choice
from engines.loading.model import Loaded, LoadedModel
from engines.options import ModelSpec


@dataclass(eq=False)
class Entry:
    """Where one model stands. Only the event loop touches it."""

    spec: ModelSpec
    choice: Choice | None = None
    """How it runs, or would. None until its files have been looked at."""
    model: Loaded | None = None
    load: asyncio.Task[None] | None = None
    progress: Progress | None = None
    listeners: list[asyncio.Queue[Progress | None]] = field(default_factory=list)
    leases: int = 0
    last_used: float = 0
    idle_timer: asyncio.TimerHandle | None = None
    asked_idle_time: float | None = None
    """By a request. It lasts until the model is unloaded."""

    @property
    def idle_time(self) -> float:
        own = self.spec.idle_time or math.inf
        return own if self.asked_idle_time is None else self.asked_idle_time

    @property
    def sees(self) -> bool:
        """False until it has been planned. A load may still find its processor's files wanting."""
        if self.model:
            return isinstance(self.model, LoadedModel) and bool(self.model.text.image_input)
        return bool(self.choice and self.choice.sizing.plan.sees)

    @property
    def state(self) -> Literal["unloaded", "loading", "loaded"]:
        return "loaded" if self.model else "loading" if self.load else "unloaded"

    @property
    def busy(self) -> bool:
        return bool(self.leases or self.load)

    def runs_as(self, other: "Entry") -> bool:
        """Whether both come to the same engine, dtype and context."""
        return bool(self.choice and other.choice and self.choice.outcome == other.choice.outcome)

    def publish(self, progress: Progress) -> None:
        self.progress = progress
        for listener in self.listeners:
            listener.put_nowait(progress)
