from fastapi import FastAPI, Request
from starlette.datastructures import State
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.loading.memory import Memory
from engines.registry.registry import Registry
from server import openapi, page
from server.apis.openai.responses.store import ResponseStore
from server.config.specs import Config
from server.dialects import DIALECTS, OWN
from server.http import refusals
from server.http.bodies import Bodies
from server.http.dialect import Dialect
from server.http.guards import guarded
from server.http.keys import KeyGuard
from server.http.records import Recorder
from server.monitoring.metrics import Metrics

_PATHS = {*page.FILES, openapi.PATH, *(o.path for d in DIALECTS for o in d.operations)}


def open_registry(config: Config) -> Registry:
    settings = config.settings
    registry = Registry(config.catalog(), Memory(settings.max_memory, settings.kv_cache_memory))
    registry.check_names()
    return registry


def create_app(
    registry: Registry,
    config: Config,
    *,
    loopback: bool,
    is_replica: bool = False,
    is_embedded: bool = False,
) -> ASGIApp:
    settings, state = config.settings, State()
    state.registry, state.config, state.is_replica = registry, config, is_replica
    state.bodies = Bodies(settings, is_embedded=is_embedded)
    state.metrics = metrics = Metrics(registry)
    state.responses = None if is_replica else ResponseStore()
    apps = {dialect: _app_for(dialect, state) for dialect in DIALECTS}
    for router in (page.router, openapi.router):
        apps[OWN].include_router(router)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        await apps[scope["dialect"]](scope, receive, send)

    # Around the whole app, so that even a 500 has its CORS headers.
    served = guarded(KeyGuard(routed, settings), settings, loopback=loopback)
    served = Recorder(served, metrics, _PATHS, returns_id=not is_replica)  # Ray returns it.

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await apps[OWN](scope, receive, send)
        request = Request(scope)
        scope["dialect"] = next(dialect for dialect in DIALECTS if dialect.claims(request))
        return await served(scope, receive, send)

    return app


def _app_for(dialect: Dialect, state: State) -> FastAPI:
    """Each has its own, since two may have a route at one path."""
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state = state
    for operation in dialect.operations:
        operation.add_to(app.router)
    refusals.install(app)
    return app
