"""/v1/files."""

from collections.abc import Mapping
from typing import Literal

from engines.errors import invalid_value
from server.core.context import RequestContext
from server.core.files import Lifetime, files_of, page_size, upload
from server.core.validation import Json, Shape, WireModel
from server.data.files import File, stated_expiry

_LARGEST_PAGE = 10_000


class ExpiresAfter(WireModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: Lifetime


class FileUpload(WireModel):
    purpose: Literal["user_data", "batch", "assistants", "vision", "evals", "fine-tune"] = (
        "user_data"
    )
    expires_after: ExpiresAfter | None = None


class FileObject(Shape):
    id: str
    object: Literal["file"]
    bytes: int
    created_at: int
    expires_at: int | None
    filename: str
    purpose: str
    status: Literal["processed"]


class Listing(Shape):
    object: Literal["list"]
    first_id: str | None
    last_id: str | None
    has_more: bool


class FileList(Listing):
    data: list[FileObject]


class FileDeleted(Shape):
    id: str
    object: Literal["file"]
    deleted: Literal[True]


async def create(request: RequestContext, asked: FileUpload) -> Json:
    seconds = asked.expires_after.seconds if asked.expires_after else None
    return _described(await upload(request, asked.purpose, seconds, "expires_after.seconds"))


async def list_files(request: RequestContext, query: Mapping[str, str]) -> Json:
    if (order := query.get("order", "desc")) not in ("asc", "desc"):
        raise invalid_value("order", "it must be 'asc' or 'desc'.")
    request.ignore(query.keys() - {"after", "limit", "order", "purpose"})
    size = page_size(query, _LARGEST_PAGE, _LARGEST_PAGE)
    files, has_more = await files_of(request).page(
        size, query.get("after"), query.get("purpose"), newest_first=order == "desc"
    )
    return listing(list(map(_described, files)), has_more)


async def retrieve(request: RequestContext, id_: str) -> Json:
    return _described(await files_of(request).get(id_))


async def delete(request: RequestContext, id_: str) -> Json:
    await files_of(request).delete(id_)
    return {"id": id_, "object": "file", "deleted": True}


def listing(data: list[Json], has_more: bool) -> Json:
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {
        "object": "list",
        "data": data,
        "first_id": first,
        "last_id": last,
        "has_more": has_more,
    }


def _described(file: File) -> Json:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": file.created_at,
        "expires_at": stated_expiry(file.expires_at),
        "filename": file.name,
        "purpose": file.purpose,
        "status": "processed",
    }
