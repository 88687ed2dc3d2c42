from collections.abc import Callable, Mapping
from functools import partial

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.registry.registry import Registry
from server import page
from server.config.specs import Config
from server.core.service import Service, Yielding
from server.core.validation import Json
from server.dialects import DIALECTS, OWN
from server.http.bodies import BodyReader, FormReader
from server.http.dialect import Answerer, Dialect, answer_here
from server.http.guards import guarded
from server.http.middleware import ContextMiddleware, answer_errors
from server.http.routes import add_route
from server.monitoring.metrics import Metrics

_OPENAPI = "/openapi.json"
_PATHS = {*page.FILES, _OPENAPI, *(o.path for d in DIALECTS for o in d.operations)}
# llama-server has these too, so its apps may leave /v1 out of their base URL.
_WITHOUT_V1 = ("models", "chat/completions", "responses", "audio/transcriptions", "audio/speech")
_OTHER_PATHS = {f"/{path}": f"/v1/{path}" for path in _WITHOUT_V1} | {"/v1/health": "/health"}


def open_service(config: Config) -> Service:
    registry = Registry(config.catalog(), config.memory())
    registry.check_names()
    return Service(registry, config, Metrics(registry), Yielding())


def create_app(
    service: Callable[[], Service], answerer: Answerer = answer_here, *, loopback: bool
) -> ASGIApp:
    """`service` gives the one for a new request."""
    limits = {operation.form_limit for dialect in DIALECTS for operation in dialect.operations}
    readers = {own: FormReader(own) if own else BodyReader() for own in limits}
    apps = {dialect: _app_for(dialect, readers, answerer) for dialect in DIALECTS}
    for path, file in page.FILES.items():
        apps[OWN].add_route(path, partial(page.static_file, file))
    # With a model for its reply, FastAPI would import all of pydantic.v1 at each start.
    apps[OWN].add_api_route(_OPENAPI, _openapi, response_model=None)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        await apps[scope["dialect"]](scope, receive, send)

    # Around the whole app, so that even a 500 has its CORS headers.
    served = ContextMiddleware(guarded(routed, loopback=loopback), service, _PATHS)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await apps[OWN](scope, receive, send)
        scope["path"] = _OTHER_PATHS.get(scope["path"], scope["path"])
        head = scope["method"], scope["path"], Headers(scope=scope)
        scope["dialect"] = next(dialect for dialect in DIALECTS if dialect.claims(*head))
        return await served(scope, receive, send)

    return app


def _app_for(
    dialect: Dialect, readers: Mapping[str | None, BodyReader | FormReader], answerer: Answerer
) -> FastAPI:
    """Each has its own, since two may have a route at one path."""
    app = FastAPI(
        openapi_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for operation in dialect.operations:
        add_route(app.router, dialect, operation, readers[operation.form_limit], answerer)
    answer_errors(app)
    return app


def _openapi() -> Json:
    from server.openapi import document  # Late, since few ask and every start would pay.

    return document()
