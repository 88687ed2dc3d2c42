"""The data folder: an SQLite database of items, and the content of those that are files.

Callers see an item until it expires. It leaves the disk once no other item holds it either.
"""

import asyncio
import logging
import math
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal, TypeVar

from engines.errors import RequestError
from engines.system.files import DISK_IS_FULL
from engines.system.threads import SharedThreads

logger = logging.getLogger("tokenmill")

T = TypeVar("T")
Kind = Literal["file", "batch", "response", "turn"]

FORMAT_VERSION = 1
_SCHEMA = (
    """CREATE TABLE items (
        id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, kind TEXT NOT NULL,
        expires_at REAL NOT NULL, size INTEGER NOT NULL, body BLOB NOT NULL)""",
    "CREATE INDEX by_owner ON items (kind, owner, id, size)",
    "CREATE INDEX by_expiry ON items (expires_at)",
    """CREATE TABLE holds (
        holder TEXT REFERENCES items (id) ON DELETE CASCADE, held TEXT,
        PRIMARY KEY (holder, held)) WITHOUT ROWID""",
    "CREATE INDEX by_held ON holds (held)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_THREADS = SharedThreads(8, "data")
_LOCK_SECONDS = 30  # Another server of this user's may share the folder.
_LEAST_SIZE = 2**12  # Bounds their number too.
_STRAY_SECONDS = 3600
HIDDEN = 0.0
"""The expiry of an item that is there only while it is held."""


@dataclass(frozen=True)
class Item:
    id: str
    owner: str
    kind: Kind
    expires_at: float
    size: int
    body: bytes


def new_id(prefix: str) -> str:
    """They sort by age, so a list can go on after one that has been deleted."""
    return f"{prefix}{time.time_ns():016x}{secrets.token_hex(8)}"


def storage_error(message: str) -> RequestError:
    return RequestError("storage_failed", message)


class Items:
    """The database, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.execute
        self.deleted: list[str] = []

    def get(self, kind: Kind, owner: str, id_: str, *, even_hidden: bool = False) -> Item | None:
        query = "SELECT * FROM items WHERE id = ? AND owner = ? AND kind = ? AND expires_at > ?"
        row = self._run(query, (id_, owner, kind, -1 if even_hidden else time.time())).fetchone()
        return Item(*row) if row else None

    def listed(
        self, kind: Kind, owner: str, after: str | None, *, newest_first: bool
    ) -> Iterator[Item]:
        beyond, order = ("<", "DESC") if newest_first else (">", "ASC")
        query = f"""SELECT * FROM items WHERE kind = ?1 AND owner = ?2 AND expires_at > ?3
            AND (?4 IS NULL OR id {beyond} ?4) ORDER BY id {order}"""
        return (Item(*row) for row in self._run(query, (kind, owner, time.time(), after)))

    def holders(self, kind: Kind) -> list[Item]:
        """Of any owner, the oldest first."""
        query = """SELECT * FROM items WHERE kind = ?
            AND EXISTS (SELECT 1 FROM holds WHERE holder = id) ORDER BY id"""
        return [Item(*row) for row in self._run(query, (kind,))]

    def put(self, item: Item) -> None:
        change = "expires_at = excluded.expires_at, size = excluded.size, body = excluded.body"
        query = (
            f"INSERT INTO items VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET {change}"
        )
        self._run(query, astuple(item))

    def hold(self, holder: str, held: str) -> bool:
        """Whether that is there already."""
        self._run("INSERT OR IGNORE INTO holds VALUES (?, ?)", (holder, held))
        return self.has(held)

    def has(self, id_: str) -> bool:
        return bool(self._run("SELECT 1 FROM items WHERE id = ?", (id_,)).fetchone())

    def release(self, holder: str) -> None:
        self._run("DELETE FROM holds WHERE holder = ?", (holder,))

    def expire(self, id_: str) -> None:
        self._run("UPDATE items SET expires_at = ? WHERE id = ?", (HIDDEN, id_))
        self.sweep()

    def sweep(self) -> None:
        where = "expires_at <= ? AND NOT EXISTS (SELECT 1 FROM holds WHERE held = id)"
        now = (time.time(),)
        while gone := self._run(f"SELECT id FROM items WHERE {where}", now).fetchall():
            self._run(f"DELETE FROM items WHERE {where}", now)
            self.deleted += (id_ for (id_,) in gone)

    def sizes(self, kinds: tuple[Kind, Kind]) -> dict[str, int]:
        """By owner."""
        query = "SELECT owner, sum(max(size, ?)) FROM items WHERE kind IN (?, ?) GROUP BY owner"
        return dict(self._run(query, (_LEAST_SIZE, *kinds)))

    def oldest(self, kind: Kind, owner: str, but: str) -> str | None:
        query = "SELECT id FROM items WHERE kind = ? AND owner = ? AND id != ? ORDER BY id LIMIT 1"
        return next((id_ for (id_,) in self._run(query, (kind, owner, but))), None)


class Database:
    """Nothing is created before the first write."""

    def __init__(self, folder: Path, size: int, seconds: float | None) -> None:
        self.seconds = seconds or math.inf
        """How long an item is kept."""
        self.room_for_responses = size // 4
        self.room_for_files = size - self.room_for_responses
        self._folder, self._file = folder, folder / "data.sqlite3"
        self._contents = folder / "files"

    def path_of(self, id_: str) -> Path:
        """Only for an id that we have made."""
        return self._contents / id_

    def create_file(self, id_: str) -> Path:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        self._contents.mkdir(0o700, exist_ok=True)
        (path := self.path_of(id_)).touch(0o600)
        return path

    async def read(self, work: Callable[[Items], T]) -> T:
        return await self.off_loop(lambda: self._transact(work, writes=False))

    async def write(self, work: Callable[[Items], T]) -> T:
        return await self.off_loop(lambda: self._transact(work, writes=True))

    async def off_loop(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(_THREADS.submit(work))
        except (sqlite3.Error, OSError) as error:
            logger.warning("Cannot use the data in %s: %s", self._folder, error)
            cause = getattr(error, "strerror", None) or error
            is_full = getattr(error, "errno", None) in DISK_IS_FULL or "is full" in str(error)
            remedy = "Free some space" if is_full else "Set data_dir to a sound, writable folder"
            raise storage_error(
                f"The server cannot use its data_dir: {cause}. {remedy}."
            ) from error

    async def sweep(self) -> None:
        """Removes what has expired, and the content that a kill left without an item."""

        def sweep(items: Items) -> None:
            items.sweep()
            for path in self._contents.glob("file-*"):
                with suppress(OSError):
                    if (
                        not items.has(path.stem)
                        and path.stat().st_mtime < time.time() - _STRAY_SECONDS
                    ):
                        path.unlink()

        if await self.off_loop(self._file.exists):
            await self.write(sweep)

    def _transact(self, work: Callable[[Items], T], *, writes: bool) -> T:
        with self._connected(writes=writes) as connection:
            outcome = work(items := Items(connection))
        for id_ in items.deleted:
            with suppress(OSError):  # Windows keeps a file that is open. A later sweep gets it.
                self.path_of(id_).unlink(missing_ok=True)
        return outcome

    @contextmanager
    def _connected(self, *, writes: bool) -> Iterator[sqlite3.Connection]:
        if writes and not self._file.exists():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
        is_empty = not writes and not (self._file.exists() and self._file.stat().st_size)
        place = ":memory:" if is_empty else os.fspath(self._file)
        with closing(sqlite3.connect(place, _LOCK_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            if writes:  # So that deleted text is gone, and its space comes back.
                connection.execute("PRAGMA secure_delete = ON")
                if not self._file.stat().st_size:
                    connection.execute("PRAGMA auto_vacuum = FULL")
            with connection:
                connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                _check_version(connection)
                yield connection


def _check_version(connection: sqlite3.Connection) -> None:
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        problem = f"The server's data_dir has the format {version}, from a later release."
        raise storage_error(f"{problem} Upgrade Tokenmill, or set data_dir to another folder.")
    for statement in () if version else _SCHEMA:
        connection.execute(statement)
