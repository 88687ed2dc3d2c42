"""How the server is doing, and what it offers."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engines.errors import ShuttingDownError
from server.http.errors import ApiError
from server.http.exchange import Current
from server.http.wire import Json

router = APIRouter()


@router.api_route("/health", methods=["GET", "HEAD"])
async def health() -> Json:
    return {"status": "ok"}


@router.api_route("/ready", methods=["GET", "HEAD"])
async def ready(exchange: Current) -> Json:
    if exchange.registry.is_closing:
        raise ShuttingDownError
    if exchange.registry.is_preloading:
        raise ApiError(503, "not_ready", "The first models are still loading. Ask again soon.")
    return {"status": "ready"}


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    return Response(request.app.state.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/openapi.json", include_in_schema=False)
def openapi() -> Json:
    from server.openapi.document import document  # Late, since few ask and every start would pay.

    return document()
