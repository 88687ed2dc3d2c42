"""/v1/models: what is served, and loading and unloading by hand."""

import time
from collections.abc import AsyncIterator
from dataclasses import asdict

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from engines.registry.entry import Entry
from engines.registry.registry import Registry
from server.http.exchange import Current, Exchange
from server.http.keys import require_admin
from server.http.transport import event_stream_once_begun
from server.http.wire import Json, WireModel, ignored_fields_header

router = APIRouter()
_STARTED = int(time.time())


class ModelRequest(WireModel):
    model: str


@router.get("/v1/models")
async def list_models(exchange: Current) -> Json:
    rows = [_describe(name, entry) for name, entry in exchange.registry.entries().items()]
    return {"object": "list", "data": rows}


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, exchange: Current) -> Json:
    return _describe(name, exchange.registry.entry(name)) if name else await list_models(exchange)


@router.post("/v1/models/load")
async def load_model(exchange: Current) -> Response:
    require_admin(exchange.request)
    return await exchange.answer(_load)


@router.post("/v1/models/unload")
async def unload_model(exchange: Current) -> Response:
    require_admin(exchange.request)
    await exchange.read()
    asked = await exchange.parse(ModelRequest.checked)
    entry = exchange.registry.entry(asked.model)
    await exchange.registry.unload(asked.model)  # Not to be cancelled half-way.
    headers = ignored_fields_header(asked.unknown_fields())
    return JSONResponse(_describe(asked.model, entry), headers=headers)


async def _load(exchange: Exchange) -> Response:
    asked = await exchange.parse(ModelRequest.checked)
    response = await event_stream_once_begun(
        _load_events(asked.model, exchange.registry), exchange.settings
    )
    response.headers.update(ignored_fields_header(asked.unknown_fields()))
    return response


async def _load_events(name: str, registry: Registry) -> AsyncIterator[Json]:
    async for progress in registry.load(name):
        head = {"object": "model.progress", "model": name}
        yield head | asdict(progress) | {"percent": progress.percent}
    yield _describe(name, registry.entry(name))


def _describe(name: str, entry: Entry) -> Json:
    spec, choice = entry.spec, entry.choice
    row: Json = {
        "id": name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "tokenmill",
        "alias_of": spec.name if name != spec.name else None,
        "state": entry.state,
    }
    if not choice:
        return row | dict.fromkeys(
            ["task", "engine", "dtype", "device", "context_length", "draft", "memory"]
        )
    sizing = choice.sizing
    return row | {
        "task": "embedding" if choice.recipe else "generation",
        "engine": choice.engine,
        "dtype": sizing.plan.dtype,
        "device": sizing.plan.device_name,
        "context_length": sizing.context,
        "draft": spec.draft.name if spec.draft and choice.draft else None,
        "memory": {
            "needed_bytes": sizing.footprint.total,
            "weights_bytes": sizing.footprint.weights,
            "cache_bytes": entry.model.cache_bytes if entry.model else 0,
        },
    }
