"""One key's files: what it has uploaded, and its batches' results."""

import math
import os
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Self

from pydantic_core import from_json, to_json

from engines.errors import RequestError
from engines.system.files import open_shared
from server.data.database import Database, Item, Items, new_id

_PIECE_BYTES = 2**20
_NAME_CHARACTERS = 255


@dataclass(frozen=True)
class File:
    id: str
    name: str
    purpose: str
    size: int
    created_at: int
    expires_at: float
    lifetime: float = 0
    """For a batch's results, whose time begins when it ends."""

    @classmethod
    def of(cls, item: Item) -> Self:
        return cls(item.id, size=item.size, expires_at=item.expires_at, **from_json(item.body))

    def item(self, owner: str) -> Item:
        body = {"name": self.name, "purpose": self.purpose, "created_at": self.created_at}
        body |= {"lifetime": self.lifetime} if self.lifetime else {}
        return Item(self.id, owner, "file", self.expires_at, self.size, to_json(body))


def room_left(items: Items, database: Database) -> int:
    return database.room_for_files - sum(items.sizes(("file", "batch")).values())


def storage_full(field: str | None = None) -> RequestError:
    remedy = "Delete some, or raise max_data_size in the server's config."
    return RequestError("storage_full", f"The server has no more room for files. {remedy}", field)


class Files:
    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner

    async def add(self, content: IO[bytes], name: str, purpose: str, seconds: float) -> File:
        database, id_, size = self._database, new_id("file-"), content.seek(0, os.SEEK_END)
        name = name.replace("\\", "/").rpartition("/")[2][-_NAME_CHARACTERS:] or "unnamed"

        def check_room(items: Items) -> None:
            items.sweep()
            if size > room_left(items, database):
                raise storage_full("file")

        def copy() -> None:
            content.seek(0)
            with database.create_file(id_).open("wb") as own:
                shutil.copyfileobj(content, own, _PIECE_BYTES)
                own.flush()
                os.fsync(own.fileno())

        def record(items: Items) -> File:
            check_room(items)  # Others may have come meanwhile.
            file = File(id_, name, purpose, size, now := int(time.time()), now + seconds)
            items.put(file.item(self._owner))
            return file

        await database.write(check_room)
        try:
            await database.off_loop(copy)
            return await database.write(record)
        except RequestError:  # Not if cancelled: `record` may then yet succeed.
            database.path_of(id_).unlink(missing_ok=True)
            raise

    async def get(self, id_: str, field: str = "file_id") -> File:
        return await self._database.read(lambda items: self.find(items, id_, field))

    def find(self, items: Items, id_: str, field: str) -> File:
        if item := items.get("file", self._owner, id_):
            return File.of(item)
        problem = f"There is no file {id_[:100]!r}. It may have expired, or be another key's."
        raise RequestError("file_not_found", f"{problem} Upload it to /v1/files.", field)

    async def page(
        self, size: int, after: str | None, purpose: str | None = None, *, newest_first: bool = True
    ) -> tuple[list[File], bool]:
        """And whether there are more."""

        def some(items: Items) -> list[File]:
            files = map(
                File.of, items.listed("file", self._owner, after, newest_first=newest_first)
            )
            return list(islice((f for f in files if purpose in (None, f.purpose)), size + 1))

        files = await self._database.read(some)
        return files[:size], len(files) > size

    async def delete(self, id_: str) -> None:
        """A batch that reads it keeps its content until it has ended."""
        await self.get(id_)
        await self._database.write(lambda items: items.expire(id_))

    async def read(self, file: File) -> bytes:
        return await self._database.off_loop(self._database.path_of(file.id).read_bytes)

    async def open(self, file: File) -> IO[bytes]:
        return await self._database.off_loop(lambda: open_shared(self._database.path_of(file.id)))

    async def pieces(self, content: IO[bytes]) -> AsyncIterator[bytes]:
        while piece := await self._database.off_loop(lambda: content.read(_PIECE_BYTES)):
            yield piece


def stated_expiry(expires_at: float) -> int | None:
    return None if math.isinf(expires_at) else int(expires_at)
