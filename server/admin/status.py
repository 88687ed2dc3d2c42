"""How the server is doing."""

from fastapi import Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engines.errors import RequestError, ShuttingDownError
from server.admin.shapes import Status
from server.http.dialect import Operation
from server.http.exchange import Exchange


async def _health(_: Exchange) -> Response:
    return JSONResponse({"status": "ok"})


async def _ready(exchange: Exchange) -> Response:
    if exchange.registry.is_closing:
        raise ShuttingDownError
    if exchange.registry.is_preloading:
        raise RequestError("not_ready", "The first models are still loading. Ask again soon.")
    return JSONResponse({"status": "ready"})


async def _metrics(exchange: Exchange) -> Response:
    return Response(exchange.request.app.state.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


OPERATIONS = (
    Operation(
        "GET", "/health", "Whether the process answers", _health, reply=Status, takes_head=True
    ),
    Operation(
        "GET", "/ready", "Whether it should be sent work", _ready, reply=Status, takes_head=True
    ),
    Operation("GET", "/metrics", "In Prometheus's text format", _metrics),
)
