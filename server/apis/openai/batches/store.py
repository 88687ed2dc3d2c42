"""Stored batches. Until one ends, it holds its input and the two hidden files of its results."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from engines.errors import RequestError, invalid_value
from server.core.validation import Shape
from server.data.database import HIDDEN, Database, Item, Items
from server.data.files import File, Files, room_left, storage_full

ENDPOINTS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/decisions",
    "/v1/embeddings",
    "/v1/rerank",
)
Ending = Literal["completed", "failed", "expired", "cancelled"]
_AROUND_A_PATH = re.compile(r"^(https?://[^/]*)?/?(openai/(deployments/[^/]+/)?)?(v1/)?|/?(\?.*)?$")


def endpoint_of(url: Any) -> str | None:
    """Azure's have no /v1, or a deployment in its place."""
    path = f"/v1/{_AROUND_A_PATH.sub('', url[:1000])}" if isinstance(url, str) else None
    return path if path in ENDPOINTS else None


class BatchProblem(Shape):
    code: str
    message: str
    line: int | None = None
    param: str | None = None


class BatchProblems(Shape):
    object: Literal["list"] = "list"
    data: list[BatchProblem]


class RequestCounts(Shape):
    total: int = 0
    completed: int = 0
    failed: int = 0


class Batch(Shape):
    """As it is sent, and as it is stored: a change here is a change of the data's format."""

    id: str
    object: Literal["batch"] = "batch"
    endpoint: str
    input_file_id: str
    completion_window: str
    metadata: dict[str, str] | None = None
    status: Literal["validating", "in_progress", "cancelling", Ending] = "validating"
    model: str | None = None
    errors: BatchProblems | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: RequestCounts = RequestCounts()
    usage: dict[str, int | dict[str, int]] | None = None
    created_at: int
    expires_at: int
    in_progress_at: int | None = None
    cancelling_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelled_at: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("validating", "in_progress", "cancelling")

    @property
    def early_ending(self) -> Ending | None:
        """How it must end now, whatever is left of it."""
        if self.status == "cancelling":
            return "cancelled"
        return "expired" if time.time() >= self.expires_at else None

    @property
    def result_files(self) -> tuple[str, str]:
        """The ids that its output and its errors will have."""
        stem = self.id.replace("batch_", "file-")
        return f"{stem}0", f"{stem}1"

    def turn(self, status: Literal["in_progress", "cancelling", Ending]) -> None:
        self.status = status
        setattr(self, f"{status}_at", int(time.time()))


def unfinished(items: Items) -> list[tuple[str, Batch]]:
    """Of all keys, with their owners."""
    return [(item.owner, Batch.model_validate_json(item.body)) for item in items.holders("batch")]


class Batches:
    """One key's."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner

    async def add(self, batch: Batch, output_seconds: float) -> None:
        def add(items: Items) -> None:
            items.sweep()
            given = Files(self._database, self._owner).find(
                items, batch.input_file_id, "input_file_id"
            )
            if not given.size:
                raise invalid_value(
                    "input_file_id", "the file is empty. Put a request on each line."
                )
            if room_left(items, self._database) <= 0:
                raise storage_full()
            self._put(items, batch)
            for id_, name in zip(batch.result_files, ("output", "error"), strict=True):
                file = File(
                    id_, f"{batch.id}_{name}.jsonl", "batch_output", 0, 0, HIDDEN, output_seconds
                )
                items.put(file.item(self._owner))
            for id_ in (given.id, *batch.result_files):
                items.hold(batch.id, id_)

        await self._database.write(add)

    async def get(self, id_: str) -> Batch:
        return await self._database.read(lambda items: self._find(items, id_))

    async def page(self, size: int, after: str | None) -> tuple[list[Batch], bool]:
        """And whether there are more."""

        def some(items: Items) -> list[Item]:
            return list(
                islice(items.listed("batch", self._owner, after, newest_first=True), size + 1)
            )

        found = await self._database.read(some)
        return [Batch.model_validate_json(item.body) for item in found[:size]], len(found) > size

    async def change(self, id_: str, change: Callable[[Batch], None]) -> tuple[Batch, bool]:
        """And whether its results so far have room. Once it has ended, their files show."""

        def update(items: Items) -> tuple[Batch, bool]:
            had_ended = (batch := self._find(items, id_)).has_ended
            change(batch)
            if not had_ended:
                shown = [self._note_results(items, batch, own) for own in batch.result_files]
                batch.output_file_id, batch.error_file_id = shown
                self._put(items, batch)
            if batch.has_ended:
                items.release(id_)
            return batch, room_left(items, self._database) >= 0

        return await self._database.write(update)

    def _note_results(self, items: Items, batch: Batch, id_: str) -> str | None:
        item, path = (
            items.get("file", self._owner, id_, even_hidden=True),
            self._database.path_of(id_),
        )
        assert item
        file = replace(File.of(item), size=path.stat().st_size if path.exists() else 0)
        if is_shown := batch.has_ended and file.size:
            file = replace(
                file, created_at=(now := int(time.time())), expires_at=now + file.lifetime
            )
        items.put(file.item(self._owner))
        return id_ if is_shown else None

    def _put(self, items: Items, batch: Batch) -> None:
        body, since = batch.model_dump_json().encode(), time.time()
        expiry = since + self._database.seconds if batch.has_ended else math.inf
        items.put(Item(batch.id, self._owner, "batch", expiry, len(body), body))

    def _find(self, items: Items, id_: str) -> Batch:
        if item := items.get("batch", self._owner, id_):
            return Batch.model_validate_json(item.body)
        problem = f"There is no batch {id_[:100]!r}. It may have expired, or be another key's."
        raise RequestError("batch_not_found", problem, "batch_id")
