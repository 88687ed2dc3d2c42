from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.loading.memory import Memory
from engines.registry.registry import Registry
from server import page
from server.admin import models, status
from server.apis.openai import embeddings, tokens
from server.apis.openai.chat import route as chat
from server.apis.openai.completions import route as completions
from server.apis.openai.responses import route as responses
from server.apis.openai.responses.store import ResponseStore
from server.config.schema import Settings
from server.config.specs import Config
from server.http import errors
from server.http.bodies import Bodies
from server.http.guards import guarded
from server.http.keys import KeyGuard
from server.http.records import Recorder
from server.monitoring.metrics import Metrics

ROUTERS = [
    m.router for m in (chat, completions, responses, embeddings, models, tokens, status, page)
]
_PATHS = {getattr(route, "path", "") for router in ROUTERS for route in router.routes}


def open_registry(config: Config) -> Registry:
    settings = config.settings
    return Registry(config.catalog(), Memory(settings.max_memory, settings.kv_cache_memory))


def create_app(
    registry: Registry, settings: Settings, *, loopback: bool, is_replica: bool = False
) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.registry = registry
    app.state.settings = settings
    app.state.bodies = Bodies(settings)
    app.state.metrics = metrics = Metrics(registry)
    app.state.responses = None if is_replica else ResponseStore()
    for router in ROUTERS:
        app.include_router(router)
    errors.install(app)
    # Around the whole app, so that even a 500 has its CORS headers.
    served = guarded(KeyGuard(app, settings), settings, loopback=loopback)
    served = Recorder(served, metrics, _PATHS, returns_id=not is_replica)  # Ray returns it.

    async def only_http(scope: Scope, receive: Receive, send: Send) -> None:
        await (served if scope["type"] == "http" else app)(scope, receive, send)

    return only_http
