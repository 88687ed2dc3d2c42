from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.registry import Registry
from server import embeddings, errors, models, page, status, tokens
from server.bodies import Bodies
from server.chat import route as chat
from server.completions import route as completions
from server.config.schema import Settings
from server.guards import guarded
from server.keys import KeyGuard
from server.metrics import Metrics
from server.records import Recorder
from server.responses import route as responses
from server.responses.store import ResponseStore

ROUTERS = [
    m.router for m in (chat, completions, responses, embeddings, models, tokens, status, page)
]
_PATHS = {getattr(route, "path", "") for router in ROUTERS for route in router.routes}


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
