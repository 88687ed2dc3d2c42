"""The page at /. Its files are served as they are."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).with_name("static")
FILES = {f"/static/{file.name}": file for file in _FOLDER.iterdir()} | {"/": _FOLDER / "index.html"}
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}

router = APIRouter(include_in_schema=False)


def _serve(path: str, file: Path) -> None:
    @router.api_route(path, methods=["GET", "HEAD"])
    async def static_file() -> Response:
        return FileResponse(file, headers=_HEADERS, media_type=_TYPES.get(file.suffix))


for _path, _file in FILES.items():
    _serve(_path, _file)
