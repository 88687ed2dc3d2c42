"""/v1/models: what is served, and loading and unloading by hand."""

import time
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from engines.entry import Entry
from engines.registry import Registry
from server.dependencies import ServedModels
from server.transport import event_stream_once_begun, read_body, while_connected
from server.wire import WireModel, ignored_fields_header

router = APIRouter()
_STARTED = int(time.time())

Json = dict[str, Any]


class ModelRequest(WireModel):
    model: str


@router.get("/v1/models")
async def list_models(registry: ServedModels) -> Json:
    rows = [_describe(name, entry) for name, entry in registry.entries().items()]
    return {"object": "list", "data": rows}


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, registry: ServedModels) -> Json:
    return _describe(name, registry.entry(name)) if name else await list_models(registry)


@router.post("/v1/models/load")
async def load_model(request: Request, registry: ServedModels) -> Response:
    asked = ModelRequest.parse(await read_body(request))
    events = _load_events(asked.model, registry)
    response = await while_connected(request, event_stream_once_begun(events))
    response.headers.update(ignored_fields_header(asked.unknown_fields()))
    return response


@router.post("/v1/models/unload")
async def unload_model(request: Request, registry: ServedModels) -> Response:
    asked = ModelRequest.parse(await read_body(request))
    entry = registry.entry(asked.model)
    await registry.unload(asked.model)
    headers = ignored_fields_header(asked.unknown_fields())
    return JSONResponse(_describe(asked.model, entry), headers=headers)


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
        return row | dict.fromkeys(["engine", "dtype", "device", "context_length", "memory"])
    sizing = choice.sizing
    return row | {
        "engine": choice.engine,
        "dtype": sizing.plan.dtype,
        "device": sizing.plan.device_name,
        "context_length": sizing.context,
        "memory": {
            "needed_bytes": sizing.footprint.total,
            "weights_bytes": sizing.footprint.weights,
            "cache_bytes": entry.model.engine.cache_bytes if entry.model else 0,
        },
    }
