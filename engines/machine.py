"""Defaults that follow from the machine."""

import psutil

_CACHE_SHARE_OF_FREE_MEMORY = 0.25


def default_threads() -> int:
    """One for each physical core that we may use: a second on the same core only slows both."""
    cores = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    return min(cores, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else cores


def default_cache_memory() -> int:
    return int(psutil.virtual_memory().available * _CACHE_SHARE_OF_FREE_MEMORY)
