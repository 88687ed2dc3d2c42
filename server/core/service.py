"""What all requests share: the models, the config, and threads for slow work."""

import gc
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from engines.registry.registry import Registry
from engines.system.threads import SharedThreads
from server.config.specs import Config
from server.core.traffic import Traffic
from server.data.database import Database

if TYPE_CHECKING:
    from server.monitoring.metrics import Metrics

T = TypeVar("T")

LARGE_BYTES = 2**18
_SHORT_TURN_SECONDS = 0.0005
# Large bodies queue apart: each takes seconds and much memory, and would delay others.
FOR_LARGE = SharedThreads(1, "large")


class Yielding(Executor):
    """Keeps streams going: each of their tokens waits for the GIL many times."""

    def submit(self, work: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        return FOR_LARGE.submit(self._run, partial(work, *arguments, **options))

    @staticmethod
    def _run(work: Callable[[], T]) -> T:
        turn = sys.getswitchinterval()
        sys.setswitchinterval(_SHORT_TURN_SECONDS)
        gc.disable()  # A growing heap sets off full collections, which stop every thread.
        try:
            return work()
        finally:
            gc.freeze()  # With the next line: what it built counts as old, and sets off none now.
            gc.unfreeze()
            gc.enable()
            sys.setswitchinterval(turn)


@dataclass(frozen=True)
class Service:
    """A request or a batch keeps the one that it began with. A new config makes another."""

    registry: Registry
    config: Config
    metrics: "Metrics | None" = None
    for_large: Executor = FOR_LARGE
    """The default leaves the interpreter's settings alone, since the program may be another's."""
    is_on_ray: bool = False
    has_data: bool = True
    """False for a replica whose `data_dir` is another folder than the head node's."""
    traffic: Traffic = field(default_factory=Traffic)
    notices: dict[str, str] = field(default_factory=dict)
    """Where the config file says something else than is in force."""
    _kept: dict[type, Any] = field(default_factory=dict)

    @cached_property
    def data(self) -> Database:
        settings = self.config.settings
        return Database(self.config.data_dir, settings.max_data_size, settings.keep_data_time)

    def kept(self, kind: type[T]) -> T:
        """The one instance of what a dialect keeps between requests."""
        if kind not in self._kept:
            self._kept[kind] = kind()
        instance: T = self._kept[kind]
        return instance
