"""Uploading and downloading files, for every dialect."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from engines.errors import RequestError, invalid_value
from server.core.context import Content, RequestContext
from server.data.files import File, Files

CONTENT_TYPE = "application/octet-stream"
"""Never the file's own: a browser would run a page that somebody has uploaded."""
Lifetime = Annotated[int, Field(ge=1, le=2**32, strict=False)]
"""In seconds. A form has it as text."""


def files_of(request: RequestContext) -> Files:
    return Files(request.data(), request.owner)


def lifetime(request: RequestContext, asked: int | None, field: str) -> float:
    if (seconds := asked or request.data().seconds) > (most := request.data().seconds):
        remedy = "Ask for less, or raise keep_data_time in the server's config."
        raise invalid_value(field, f"nothing is kept for more than {most:.0f} s. {remedy}")
    return seconds


def page_size(query: Mapping[str, str], usual: int, most: int) -> int:
    limit = query.get("limit", str(usual))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= most):
        raise invalid_value("limit", f"it must be a number from 1 to {most}.")
    return int(limit)


async def upload(request: RequestContext, purpose: str, seconds: int | None, field: str) -> File:
    """`field` is that of `seconds`."""
    if not request.upload:
        problem = "'file' is required. Send it as a file, as `curl -F file=@PATH` does."
        raise RequestError("missing_required_parameter", problem, "file")
    kept = lifetime(request, seconds, field)
    return await files_of(request).add(request.upload, request.upload_name, purpose, kept)


async def download(request: RequestContext, id_: str) -> Content:
    files = files_of(request)
    content = request.cleanup.enter_context(await files.open(await files.get(id_)))
    return Content(CONTENT_TYPE, files.pieces(content))
