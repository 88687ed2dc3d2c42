"""How the server is doing, and what it offers."""

from fastapi import APIRouter

from server.openapi.document import document
from server.wire import Json

router = APIRouter()


@router.api_route("/health", methods=["GET", "HEAD"])
async def health() -> Json:
    return {"status": "ok"}


@router.get("/openapi.json", include_in_schema=False)
def openapi() -> Json:
    return document()
