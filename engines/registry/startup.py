"""What happens to the listed models as soon as the port is open."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack

from engines.errors import EngineError, FetchError, NoSuchSourceError
from engines.options import ModelSpec
from engines.registry.registry import Registry

logger = logging.getLogger("tokenmill")


async def prepare_models(registry: Registry, listed: Sequence[ModelSpec]) -> None:
    """Raises what should stop the server: a failed preload, or a mistyped source."""
    lazy = [spec.name for spec in listed if not spec.preload]
    preloading = _preload(registry, [spec.name for spec in listed if spec.preload])
    _, *found = await asyncio.gather(preloading, *(_find(registry, name) for name in lazy))
    for name in filter(None, found):
        try:
            await registry.plan(name)
        except EngineError as error:
            logger.warning("%s", error)


async def _preload(registry: Registry, names: Sequence[str]) -> None:
    async with AsyncExitStack() as leases:  # Held to the end, or one might unload another.
        registry.is_preloading = True
        for name in names:
            await leases.enter_async_context(registry.lease(name))
        registry.is_preloading = False


async def _find(registry: Registry, name: str) -> str | None:
    try:
        await registry.check_source(name)
    except NoSuchSourceError:
        raise
    except FetchError as error:  # It may come within reach later.
        logger.warning("%s", error)
        return None
    return name
