"""The page at /. Its files are served as they are."""

from pathlib import Path

from fastapi import Request, Response
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).with_name("static")
FILES = {"/": _FOLDER / "index.html"} | {
    f"/static/{file.relative_to(_FOLDER).as_posix()}": file
    for file in _FOLDER.rglob("*")
    if file.is_file()
}
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'self'",
    "img-src 'self' data:",  # Attached images.
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "object-src 'none'",
    "require-trusted-types-for 'script'",  # No string is ever parsed as markup.
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


async def static_file(file: Path, _: Request) -> Response:
    return FileResponse(file, headers=_HEADERS, media_type=_TYPES.get(file.suffix, "text/plain"))
