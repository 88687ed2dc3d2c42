"""What happens to the listed models as soon as the port is open."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress

from engines.errors import EngineError, FetchError, NoSuchSourceError
from engines.options import ModelSpec
from engines.registry.registry import Registry
from engines.types import Task

logger = logging.getLogger("tokenmill")

# The network may hang, and the server is of use without it.
_LOOKUP_SECONDS = 5


async def prepare_models(
    registry: Registry,
    listed: Sequence[ModelSpec],
    on_found: Callable[[Task], None] = lambda _: None,
) -> None:
    """Raises what should stop the server: a mistyped source, or a failed preload.

    `on_found` is told what the first model is for.
    """
    registry.residents.is_preloading = True
    finding = asyncio.gather(*(_find(registry, spec) for spec in listed))
    task: Task = "generation"
    with suppress(TimeoutError):
        async with asyncio.timeout(_LOOKUP_SECONDS):
            await asyncio.shield(finding)
            with suppress(EngineError):
                task = (await registry.tasks(listed[0].name))[0]
    on_found(task)
    preloading = _preload(registry, [spec.name for spec in listed if spec.preload])
    _, found = await asyncio.gather(preloading, finding)
    for name in filter(None, found):
        try:
            await registry.plan(registry.entry(name))
        except EngineError as error:
            logger.warning("%s", error)


async def _preload(registry: Registry, names: Sequence[str]) -> None:
    async with AsyncExitStack() as leases:  # Held to the end, or one might unload another.
        for name in names:
            await leases.enter_async_context(registry.lease(name))
        registry.residents.is_preloading = False


async def _find(registry: Registry, spec: ModelSpec) -> str | None:
    """The name, if it is still to be planned."""
    try:
        await registry.check_source(spec.name)
    except NoSuchSourceError:
        raise
    except FetchError as error:  # It may come within reach later.
        if not spec.preload:
            logger.warning("%s", error)
        return None
    return None if spec.preload else spec.name
