"""/openapi.json. Routes read their bodies themselves, so FastAPI cannot describe them."""

from fastapi import APIRouter

from server.http.wire import Json

PATH = "/openapi.json"
router = APIRouter()


@router.get(PATH)
def openapi() -> Json:
    from server.openapi.document import document  # Late, since few ask and every start would pay.

    return document()
