"""What Ray is told of the gateway and the replicas."""

from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig

from server.config.specs import Config
from server.ray.cores import cores_of_replica
from server.ray.gateway import Gateway
from server.ray.head import ON_THE_HEAD
from server.ray.replica import Replica
from server.ray.router import PrefixRouter

# Ray's default of 5 would starve the batches, and hide our queues and their 429.
_ANY_NUMBER = 1_000_000


def application(config: Config, replicas: int | None) -> Any:
    shared = {
        "max_ongoing_requests": _ANY_NUMBER,
        "graceful_shutdown_timeout_s": config.settings.shutdown_time,
        # Its own line for each request would double ours.
        "logging_config": {"enable_access_log": False},
    }
    replica = serve.deployment(
        name="Tokenmill",
        ray_actor_options={"num_cpus": cores_of_replica(config)},
        request_router_config=RequestRouterConfig(request_router_class=PrefixRouter),
        **({"num_replicas": replicas} if replicas else {}),
        **shared,
    )(Replica)
    # A cluster does not outlive its head, so there the gateway adds no way to fail.
    own = {"ray_actor_options": ON_THE_HEAD, "max_surge_percent": 100}  # No gap in an update.
    gateway = serve.deployment(**own, **shared)(serve.ingress()(Gateway))
    return gateway.bind(config, replica.bind(config), replicas or 1)
