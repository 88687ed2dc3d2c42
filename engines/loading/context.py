import logging

from engines.errors import LoadError
from engines.options import ModelSpec
from engines.types import CacheLayout

logger = logging.getLogger("tokenmill")


def fit_context(spec: ModelSpec, trained: int, layout: CacheLayout, cache_memory: int) -> int:
    """The context to serve: the one asked for, within the model's own and the cache's memory."""
    wanted = min(spec.context or trained, trained)
    if spec.context and spec.context > trained:
        logger.warning(
            "%s: context cut from %d to %d tokens, the model's own",
            spec.name,
            spec.context,
            trained,
        )
    fits = layout.tokens_in(cache_memory)
    if fits >= wanted:
        return wanted
    remedy = f"Raise kv_cache_memory to {-(-layout.bytes_for(wanted) // 10**6)}MB for all of it"
    if fits == 0:
        raise LoadError(f"the KV cache has no room for any context. {remedy}")
    logger.warning(
        "%s: context cut from %d to %d tokens to fit the KV cache. %s.",
        spec.name,
        wanted,
        fits,
        remedy,
    )
    return fits
