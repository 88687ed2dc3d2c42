"""The cores that replicas reserve."""

import logging

import ray

from engines.system.cores import default_threads
from server.config.specs import Config

logger = logging.getLogger("tokenmill")


def cores_of_replica(config: Config) -> int:
    return max(model.threads or default_threads() for model in config.models)


def warn_if_crowded(replicas: int, cores: int) -> None:
    """Ray would only say that they wait. It is no error, since nodes may yet join."""
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    if (room := sum(own // cores for own in nodes)) < replicas:
        logger.warning(
            "Warning: the cluster has room for %d of %d replicas, since each reserves %d cores. "
            "Add nodes, or lower threads in the config.",
            room,
            replicas,
            cores,
        )
