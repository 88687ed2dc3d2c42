"""Routes about the server itself: its models, loading them by hand, and its health."""

import time
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Literal

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from engines.errors import RequestError, ShuttingDownError
from engines.loading.model import LoadedModel
from engines.registry.entry import Entry
from engines.registry.registry import Registry
from engines.types import Task
from server.core.context import Answer, RequestContext
from server.core.reply import once_begun
from server.core.validation import Json, Shape, WireModel
from server.http.dialect import ADMIN_ONLY, get, post
from server.http.wire import chunks

_STARTED = int(time.time())


class Status(Shape):
    status: str


class DraftSource(Shape):
    source: str
    drafted_tokens: int
    accepted_tokens: int
    acceptance: float | None


class Model(Shape):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    alias_of: str | None
    state: Literal["unloaded", "loading", "loaded"]
    weights_of: str | None
    open_requests: int
    task: Task | None
    engine: str | None
    dtype: str | None
    device: str | None
    context_length: int | None
    vision: bool | None
    draft: str | None
    draft_sources: list[DraftSource]
    memory: dict[str, int] | None


class Models(Shape):
    object: Literal["list"]
    data: list[Model]
    notices: list[str] = []


class Progress(Shape):
    object: Literal["model.progress"]
    model: str
    stage: str
    file: str | None
    loaded: int
    total: int
    percent: float


class ModelRequest(WireModel):
    model: str


async def _list(request: RequestContext) -> Json:
    rows = [_describe(name, entry) for name, entry in request.registry.entries().items()]
    notices = list(request.service.notices.values())
    return {"object": "list", "data": rows} | ({"notices": notices} if notices else {})


async def _retrieve(request: RequestContext, name: str) -> Json:
    if name:
        return _describe(name, request.registry.entry(name))
    return await _list(request)


async def _unload(request: RequestContext, asked: ModelRequest) -> Json:
    entry = request.registry.entry(asked.model)
    await request.registry.unload(asked.model)
    return _describe(asked.model, entry)


async def _load(request: RequestContext, asked: ModelRequest) -> Answer:
    return await once_begun(_load_events(asked.model, request.registry))


async def _load_events(name: str, registry: Registry) -> AsyncIterator[Json]:
    async for progress in registry.load(name):
        head = {"object": "model.progress", "model": name}
        yield head | asdict(progress) | {"percent": progress.percent}
    yield _describe(name, registry.entry(name))


def _describe(name: str, entry: Entry) -> Json:
    spec, choice, last = entry.spec, entry.choice, entry.instance.spec.name
    row: Json = {
        "id": name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "tokenmill",
        "alias_of": spec.name if name != spec.name else None,
        "state": entry.state,
        "weights_of": last if entry.state != "unloaded" and last != spec.name else None,
        "open_requests": entry.instance.leases,
        "draft_sources": _draft_sources(entry),
    }
    if not choice:
        return row | dict.fromkeys(
            ["task", "engine", "dtype", "device", "context_length", "vision", "draft", "memory"]
        )
    sizing = choice.sizing
    return row | {
        "task": choice.tasks[0],
        "engine": choice.engine,
        "dtype": sizing.plan.dtype,
        "device": sizing.plan.device_name,
        "context_length": entry.context,
        "vision": entry.sees,
        "draft": spec.draft.name if spec.draft and spec.drafting else None,
        "memory": {
            "needed_bytes": sizing.footprint.total,
            "weights_bytes": sizing.footprint.weights,
            "cache_bytes": model.cache_bytes if (model := entry.instance.model) else 0,
        },
    }


def _draft_sources(entry: Entry) -> list[Json]:
    model = entry.instance.model
    drafts = model.engine.drafts if isinstance(model, LoadedModel) else None
    return [
        {
            "source": source,
            "drafted_tokens": drafted,
            "accepted_tokens": accepted,
            "acceptance": round(accepted / drafted, 3) if drafted else None,
        }
        for source, drafted, accepted in (drafts.tallies if drafts else ())
    ]


async def _health(_: RequestContext) -> Json:
    return {"status": "ok"}


async def _ready(request: RequestContext) -> Json:
    if request.registry.residents.is_closing:
        raise ShuttingDownError
    if request.registry.residents.is_preloading:
        raise RequestError("not_ready", "The first models are still loading. Ask again soon.")
    return {"status": "ready"}


async def _metrics(request: RequestContext) -> bytes:
    assert request.service.metrics
    return request.service.metrics.text()


LOAD = post(
    "/v1/models/load", "Load a model", _load, None, chunks(Progress | Model), guard=ADMIN_ONLY
)
UNLOAD = post("/v1/models/unload", "Unload a model", _unload, Model, guard=ADMIN_ONLY)
READY = get("/ready", "Whether it should be sent work", _ready, Status, takes_head=True)
METRICS = get(
    "/metrics", "In Prometheus's text format", _metrics, text_type=CONTENT_TYPE_PLAIN_0_0_4
)
OPERATIONS = (
    get("/v1/models", "The served models", _list, Models),
    get("/v1/models/{name:path}", "One model", _retrieve, Model),
    LOAD,
    UNLOAD,
    get(
        "/health",
        "Whether the process answers",
        _health,
        Status,
        takes_head=True,
        uses_models=False,
    ),
    READY,
    METRICS,
)
