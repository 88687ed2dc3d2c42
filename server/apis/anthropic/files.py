"""/v1/files as Anthropic has it. The files are the same as under OpenAI's."""

import mimetypes
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

from engines.errors import RequestError
from server.core.context import RequestContext
from server.core.files import CONTENT_TYPE, Lifetime, files_of, page_size, upload
from server.core.validation import Json, Shape, WireModel
from server.data.files import File, stated_expiry

_PAGE, _LARGEST_PAGE = 20, 1000


class Upload(WireModel):
    expires_in_seconds: Lifetime | None = None


class FileMetadata(Shape):
    id: str
    type: Literal["file"]
    filename: str
    mime_type: str
    size_bytes: int
    created_at: str
    expires_at: str | None
    downloadable: Literal[True]


class FilePage(Shape):
    data: list[FileMetadata]
    has_more: bool
    last_id: str | None
    next_page: str | None


class DeletedFile(Shape):
    id: str
    type: Literal["file_deleted"]


async def create(request: RequestContext, asked: Upload) -> Json:
    seconds = asked.expires_in_seconds
    return _described(await upload(request, "user_data", seconds, "expires_in_seconds"))


async def list_files(request: RequestContext, query: Mapping[str, str]) -> Json:
    for name in query.keys() - {"beta", "limit", "page", "after_id"}:
        message = f"Files are listed only by 'limit' and 'page'. Remove {name[:100]!r}."
        raise RequestError("unsupported_parameter", message, name[:100])
    size, after = page_size(query, _PAGE, _LARGEST_PAGE), query.get("page") or query.get("after_id")
    files, has_more = await files_of(request).page(size, after)
    last = files[-1].id if files else None
    places = {"last_id": last, "next_page": last if has_more else None}
    return {"data": list(map(_described, files)), "has_more": has_more, **places}


async def retrieve(request: RequestContext, id_: str) -> Json:
    return _described(await files_of(request).get(id_))


async def delete(request: RequestContext, id_: str) -> Json:
    await files_of(request).delete(id_)
    return {"id": id_, "type": "file_deleted"}


def _described(file: File) -> Json:
    expiry = stated_expiry(file.expires_at)
    return {
        "id": file.id,
        "type": "file",
        "filename": file.name,
        "mime_type": mimetypes.guess_type(file.name)[0] or CONTENT_TYPE,
        "size_bytes": file.size,
        "created_at": datetime.fromtimestamp(file.created_at, UTC).isoformat(),
        "expires_at": expiry and datetime.fromtimestamp(expiry, UTC).isoformat(),
        "downloadable": True,
    }
