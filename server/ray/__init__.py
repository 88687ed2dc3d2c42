"""The server on Ray Serve: `serve run server.ray:build replicas=2`.

Ray's proxy routes a request before it has read the body. So one gateway speaks HTTP, and has the
replicas run the handlers.
"""

import sys
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from engines.errors import EngineError, NoSuchSourceError
from engines.loading.failures import explained
from engines.loading.sources import locate
from server.config.load import load_config
from server.config.problems import ConfigError
from server.config.specs import Config
from server.ray.privacy import keep_ray_private
from server.terminal.output import harmless


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: str | None = None
    replicas: PositiveInt | None = None
    """Left out, Ray's own `num_replicas` or `autoscaling_config` decides."""


def build(arguments: Arguments) -> Any:
    """The settings are read once, here, so that every replica has the same keys and limits."""
    from ray import is_initialized  # Late, so that the rest needs no Ray.

    from server.ray.deployments import application

    if is_initialized():  # Ray shows any error as the application's status.
        return application(load_config(file=arguments.config), arguments.replicas)
    # `serve run` starts a cluster next. An error in that would be buried, and end with status 0.
    try:
        _check_sources(config := load_config(file=arguments.config))
    except (ConfigError, NoSuchSourceError) as error:
        sys.exit(harmless(f"error: {error}"))
    keep_ray_private()
    return application(config, arguments.replicas)


def _check_sources(config: Config) -> None:
    for spec in config.models:
        try:
            with explained(spec.name):
                locate(spec.source, spec.revision, spec.adapter)
        except NoSuchSourceError:
            raise
        except EngineError:  # A node may reach or read what this machine cannot.
            continue
