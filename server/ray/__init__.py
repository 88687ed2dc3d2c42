"""The server on Ray Serve: `serve run server.ray:build replicas=2`.

Ray's proxy routes a request before it has read the body. So one gateway speaks HTTP, and has the
replicas run the handlers.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt

from server.config.load import load_config


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    config: str | None = None
    replicas: PositiveInt | None = None
    """Left out, Ray's own `num_replicas` or `autoscaling_config` decides."""


def build(arguments: Arguments) -> Any:
    """The settings are read once, here, so that every replica has the same keys and limits."""
    from server.ray.deployments import application  # Late, so that the rest needs no Ray.

    return application(load_config(file=arguments.config), arguments.replicas)
