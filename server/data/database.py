"""The data folder: an SQLite database of items, and the content of those that are files.

Callers see an item until it expires. It leaves the disk once no other item holds it either.
"""

import asyncio
import logging
import math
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
    "CREATE INDEX by_owner ON items (kind, owner, id)",
    "CREATE INDEX by_expiry ON items (expires_at)",
    "CREATE TABLE holds (holder TEXT, held TEXT, PRIMARY KEY (holder, held)) WITHOUT ROWID",
    "CREATE INDEX by_held ON holds (held)",
    """CREATE TABLE sizes (
        kind TEXT, owner TEXT, size INTEGER NOT NULL, PRIMARY KEY (kind, owner)) WITHOUT ROWID""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_THREADS = SharedThreads(8, "data")
_LOCK_SECONDS = 30  # Another server of this user's may share the folder.
_STRAY_SECONDS = 3600
ITEM_BYTES = 2**9
"""What each item counts for beside its size. That bounds their number too."""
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
        self._count(item.id, -1)
        self._run(query, astuple(item))
        self._count(item.id, 1)

    def hold(self, holder: str, held: str) -> None:
        self._run("INSERT OR IGNORE INTO holds VALUES (?, ?)", (holder, held))

    def has(self, id_: str) -> bool:
        return bool(self._run("SELECT 1 FROM items WHERE id = ?", (id_,)).fetchone())

    def release(self, holder: str) -> None:
        self._drop(self._let_go(holder))

    def expire(self, id_: str) -> None:
        self._run("UPDATE items SET expires_at = ? WHERE id = ?", (HIDDEN, id_))
        self._drop([id_])

    def sweep(self) -> None:
        query = "SELECT id FROM items WHERE expires_at > ? AND expires_at <= ?"
        for (id_,) in self._run(query, (HIDDEN, time.time())).fetchall():
            self.expire(id_)

    def sizes(self, kinds: tuple[Kind, Kind]) -> dict[str, int]:
        """By owner."""
        query = "SELECT owner, sum(size) FROM sizes WHERE kind IN (?, ?) GROUP BY owner"
        return dict(self._run(query, kinds))

    def oldest(self, kind: Kind, owner: str, but: str) -> str | None:
        query = "SELECT id FROM items WHERE kind = ? AND owner = ? AND id != ? ORDER BY id LIMIT 1"
        return next((id_ for (id_,) in self._run(query, (kind, owner, but))), None)

    def _drop(self, ids: list[str]) -> None:
        """Those that are hidden and that nothing holds; then the same with what they held."""
        query = """SELECT 1 FROM items WHERE id = ? AND expires_at = ?
            AND NOT EXISTS (SELECT 1 FROM holds WHERE held = id)"""
        while ids:
            if self._run(query, (id_ := ids.pop(), HIDDEN)).fetchone():
                ids += self._let_go(id_)
                self._count(id_, -1)
                self._run("DELETE FROM items WHERE id = ?", (id_,))
                self.deleted.append(id_)

    def _let_go(self, holder: str) -> list[str]:
        held = self._run("SELECT held FROM holds WHERE holder = ?", (holder,)).fetchall()
        self._run("DELETE FROM holds WHERE holder = ?", (holder,))
        return [id_ for (id_,) in held]

    def _count(self, id_: str, sign: int) -> None:
        query = """INSERT INTO sizes SELECT kind, owner, ? * (size + ?) FROM items WHERE id = ?
            ON CONFLICT (kind, owner) DO UPDATE SET size = size + excluded.size"""
        self._run(query, (sign, ITEM_BYTES, id_))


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

    async def check(self) -> None:
        """Raises if it cannot be made or opened."""
        await self.off_loop(lambda: self._transact(bool, writes=not self._file.exists()))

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
            remedy = "Try again soon" if "is locked" in str(error) else remedy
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
        with self._for_writing() if writes else self._for_reading() as connection:
            outcome = work(items := Items(connection))
        for id_ in (own for own in items.deleted if own.startswith("file-")):
            with suppress(OSError):  # Windows keeps a file that is open. A later sweep gets it.
                self.path_of(id_).unlink(missing_ok=True)
        return outcome

    @contextmanager
    def _for_writing(self) -> Iterator[sqlite3.Connection]:
        if not self._file.exists():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
        with self._connect() as connection, connection:
            # So that deleted text is gone, and its space comes back.
            connection.execute("PRAGMA secure_delete = ON")
            if not self._file.stat().st_size:
                connection.execute("PRAGMA auto_vacuum = FULL")
            connection.execute("BEGIN IMMEDIATE")
            yield connection if _has_tables(connection) else _with_tables(connection)

    @contextmanager
    def _for_reading(self) -> Iterator[sqlite3.Connection]:
        """A reader must not make the tables: SQLite would not let it wait for the lock."""
        if self._file.exists():
            with self._connect() as connection, connection:
                connection.execute("BEGIN")
                if _has_tables(connection):
                    yield connection
                    return
        with closing(sqlite3.connect(":memory:")) as empty:
            yield _with_tables(empty)

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._file, timeout=_LOCK_SECONDS, isolation_level=None))


def _has_tables(connection: sqlite3.Connection) -> bool:
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise sqlite3.DatabaseError(f"it has the format {version}, of a later release")
    return bool(version)


def _with_tables(connection: sqlite3.Connection) -> sqlite3.Connection:
    for statement in _SCHEMA:
        connection.execute(statement)
    return connection
