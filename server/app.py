from fastapi import FastAPI
from starlette.types import ASGIApp

from engines.registry import Registry
from server import errors, models, tokens
from server.chat import route as chat
from server.config.schema import Settings
from server.guards import guarded


def create_app(registry: Registry, settings: Settings, *, loopback: bool) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.registry = registry
    app.include_router(chat.router)
    app.include_router(models.router)
    app.include_router(tokens.router)
    app.add_api_route("/health", _health, methods=["GET", "HEAD"])
    errors.install(app)
    # Around the whole app, so that even a 500 has its CORS headers.
    return guarded(app, settings, loopback=loopback)


async def _health() -> dict[str, str]:
    return {"status": "ok"}
