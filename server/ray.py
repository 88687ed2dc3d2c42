"""The same app as Ray Serve replicas: `serve run server.ray:build replicas=2`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import is_initialized, serve
from starlette.types import ASGIApp

from engines.registry.startup import prepare_models
from engines.system.cores import default_threads
from server.app import create_app, open_service
from server.config.load import load_config
from server.config.specs import Config
from server.http.guards import is_loopback
from server.monitoring import logs
from server.ray_privacy import keep_ray_private


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: str | None = None
    replicas: PositiveInt | None = None
    """Left out, Ray's own `num_replicas` or `autoscaling_config` decides."""


class Tokenmill:
    async def __init__(self, config: Config) -> None:  # type: ignore[misc]
        """Ray sends no request until this returns, and so none before the models are ready."""
        self._config = config
        logs.set_up()
        logs.use_format(config.settings.log_format)
        self._service = open_service(config, is_replica=True)
        await prepare_models(self._service.registry, config.models)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        loopback = is_loopback(self._config.settings.host)
        return create_app(lambda: self._service, loopback=loopback)

    async def __del__(self) -> None:
        await self._service.registry.close()


def build(arguments: Arguments) -> Any:
    """The settings are read once, here, so that every replica has the same keys and limits."""
    config = load_config(file=arguments.config)
    if not is_initialized():  # `serve run` starts a cluster next.
        keep_ray_private()
    models = config.models
    options = {
        "ray_actor_options": {"num_cpus": max(m.threads or default_threads() for m in models)},
        # Ray's default of 5 would starve the batches, and hide our queue and its 429.
        "max_ongoing_requests": sum(2 * (m.max_sequences + m.max_queue_length) for m in models),
        "graceful_shutdown_timeout_s": config.settings.shutdown_time,
        # Its own line for each request would double ours.
        "logging_config": {"enable_access_log": False},
    }
    if arguments.replicas:
        options["num_replicas"] = arguments.replicas
    return serve.deployment(**options)(serve.ingress()(Tokenmill)).bind(config)
