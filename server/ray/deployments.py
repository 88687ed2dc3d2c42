"""What Ray is told of the gateway and the replicas."""

from typing import Any

from ray import is_initialized, serve
from ray.serve.config import RequestRouterConfig

from engines.system.cores import default_threads
from server.config.specs import Config
from server.ray.gateway import Gateway
from server.ray.head import ON_THE_HEAD
from server.ray.privacy import keep_ray_private
from server.ray.replica import Replica
from server.ray.router import PrefixRouter

# Ray's default of 5 would starve the batches, and hide our queues and their 429.
_ANY_NUMBER = 1_000_000


def application(config: Config, replicas: int | None) -> Any:
    if not is_initialized():  # `serve run` starts a cluster next.
        keep_ray_private()
    shared = {
        "max_ongoing_requests": _ANY_NUMBER,
        "graceful_shutdown_timeout_s": config.settings.shutdown_time,
        # Its own line for each request would double ours.
        "logging_config": {"enable_access_log": False},
    }
    replica = serve.deployment(
        name="Tokenmill",
        ray_actor_options={"num_cpus": max(m.threads or default_threads() for m in config.models)},
        request_router_config=RequestRouterConfig(request_router_class=PrefixRouter),
        **({"num_replicas": replicas} if replicas else {}),
        **shared,
    )(Replica)
    # A cluster does not outlive its head, so there the gateway adds no way to fail.
    own = {"ray_actor_options": ON_THE_HEAD, "max_surge_percent": 100}  # No gap in an update.
    gateway = serve.deployment(**own, **shared)(serve.ingress()(Gateway))
    return gateway.bind(config, replica.bind(config))
