"""Beginning, following and stopping a batch."""

import asyncio
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, WithJsonSchema, field_validator

from engines.errors import RequestError
from server.apis.openai.batches.store import ENDPOINTS, Batch, Batches, endpoint_of
from server.apis.openai.files import ExpiresAfter, Listing, listing
from server.apis.openai.responses.request import Label, Note
from server.core.context import RequestContext
from server.core.files import lifetime, page_size
from server.core.validation import Json, WireModel
from server.data.database import new_id

_PAGE, _LARGEST_PAGE = 20, 100
_WINDOW = "^[1-9][0-9]{0,3}[smhd]$"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass
class News:
    """For the worker."""

    begun: set[str] = field(default_factory=set)
    """On this server, and not on another that shares its data."""
    has_come: asyncio.Event = field(default_factory=asyncio.Event)


class BatchRequest(WireModel):
    input_file_id: str
    endpoint: Annotated[str, WithJsonSchema({"enum": list(ENDPOINTS)})]
    completion_window: Annotated[str, WithJsonSchema({"type": "string", "pattern": _WINDOW})] = (
        "24h"
    )
    metadata: dict[Label, Note] | None = Field(None, max_length=16, fail_fast=True)
    output_expires_after: ExpiresAfter | None = None

    @field_validator("endpoint")
    @classmethod
    def _is_served(cls, url: str) -> str:
        if not (endpoint := endpoint_of(url)):
            raise ValueError(f"it must be one of: {', '.join(ENDPOINTS)}")
        return endpoint

    @field_validator("completion_window")
    @classmethod
    def _is_a_time(cls, window: str) -> str:
        if not re.fullmatch(_WINDOW, window):
            raise ValueError("it must be a time such as '24h' or '7d'")
        return window


class BatchList(Listing):
    data: list[Batch]


async def create(request: RequestContext, asked: BatchRequest) -> Json:
    now, window, output = int(time.time()), asked.completion_window, asked.output_expires_after
    batch = Batch(
        id=new_id("batch_"),
        created_at=now,
        expires_at=now + int(window[:-1]) * _SECONDS[window[-1]],
        **asked.model_dump(include={"input_file_id", "endpoint", "completion_window", "metadata"}),
    )
    seconds = lifetime(request, output.seconds if output else None, "output_expires_after.seconds")
    await _batches(request).add(batch, seconds)
    news = request.service.kept(News)
    news.begun.add(batch.id)
    news.has_come.set()
    return batch.model_dump()


async def list_batches(request: RequestContext, query: Mapping[str, str]) -> Json:
    request.ignore(query.keys() - {"after", "limit"})
    size = page_size(query, _PAGE, _LARGEST_PAGE)
    batches, has_more = await _batches(request).page(size, query.get("after"))
    return listing([batch.model_dump() for batch in batches], has_more)


async def retrieve(request: RequestContext, id_: str) -> Json:
    return (await _batches(request).get(id_)).model_dump()


async def cancel(request: RequestContext, id_: str) -> Json:
    def change(batch: Batch) -> None:
        if batch.status in ("validating", "in_progress"):
            batch.turn("cancelling")
        elif batch.status not in ("cancelling", "cancelled"):
            raise RequestError("batch_ended", f"The batch has {batch.status} already.", "batch_id")

    await _batches(request).get(id_)  # Or asking for none would create the data folder.
    batch, _ = await _batches(request).change(id_, change)
    request.service.kept(News).has_come.set()
    return batch.model_dump()


def _batches(request: RequestContext) -> Batches:
    return Batches(request.data(), request.owner)
