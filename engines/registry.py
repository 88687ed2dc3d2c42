"""The models that are served, each loaded once, on first use."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

from engines.errors import (
    EngineError,
    LoadError,
    ShuttingDownError,
    UnknownModelError,
    UnsupportedModelError,
)
from engines.files.sources import check_name, locate
from engines.loading.model import LoadedModel, load_model
from engines.options import ModelSpec
from engines.slots import CacheBudget
from tokenizers_ext.errors import TokenizerError

logger = logging.getLogger("tokenmill")


class Registry:
    def __init__(self, specs: Iterable[ModelSpec], cache_memory: int) -> None:
        self._specs = {spec.name: spec for spec in specs}
        self._budget = CacheBudget(cache_memory)
        self._loads: dict[str, asyncio.Task[LoadedModel]] = {}
        # Not the loop's own threads: requests need those, and its shutdown waits for them.
        self._threads = ThreadPoolExecutor(2 * len(self._specs), "load")
        self._closed = False
        for spec in self._specs.values():
            with _explained(spec):
                check_name(spec.source)

    @property
    def names(self) -> list[str]:
        return list(self._specs)

    def spec(self, name: str) -> ModelSpec:
        if name not in self._specs:
            raise UnknownModelError(name, self.names)
        return self._specs[name]

    async def check_source(self, name: str) -> None:
        """Raise if a model's source cannot be found. Fetches no weights."""
        spec = self.spec(name)
        with _explained(spec):
            await asyncio.wrap_future(self._threads.submit(locate, spec.source))

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[LoadedModel]:
        """A model, loaded if need be, for as long as one request uses it."""
        spec = self.spec(name)
        if self._closed:
            raise ShuttingDownError
        if name not in self._loads:
            self._loads[name] = asyncio.create_task(self._load(spec))
        load = self._loads[name]
        await asyncio.wait([load])  # Unlike `await load`, a caller that leaves cancels nothing.
        if load.cancelled():
            raise ShuttingDownError
        yield load.result()

    async def close(self) -> None:
        """End all requests, loading or generating, with an error."""
        self._closed = True
        for load in list(self._loads.values()):
            if not load.cancel() and not load.cancelled():
                await asyncio.to_thread(load.result().engine.close)

    async def _load(self, spec: ModelSpec) -> LoadedModel:
        try:
            with _explained(spec):
                loading = self._threads.submit(load_model, spec, self._budget)
                return await asyncio.wrap_future(loading)
        except EngineError:
            del self._loads[spec.name]  # The next request tries again.
            raise


@contextmanager
def _explained(spec: ModelSpec) -> Iterator[None]:
    """Turn any failure into one line that names the model."""
    try:
        yield
    except Exception as error:
        kind: type[EngineError] = LoadError
        if isinstance(error, EngineError):
            kind = type(error)
        elif isinstance(error, TokenizerError):
            kind = UnsupportedModelError
        elif not isinstance(error, OSError):
            logger.exception("Unexpected error while loading %s", spec.name)
        cause = " ".join(str(error).split()).rstrip(".")
        raise kind(f"Cannot load {spec.name}: {cause}.") from error
