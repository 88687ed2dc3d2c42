"""/v1/models: what is served, and loading and unloading by hand."""

import time
from collections.abc import AsyncIterator
from dataclasses import asdict

from fastapi import Response
from fastapi.responses import JSONResponse

from engines.registry.entry import Entry
from engines.registry.registry import Registry
from server.admin import shapes
from server.apis.openai.chunks import CHUNKS
from server.http.dialect import Operation
from server.http.exchange import Exchange
from server.http.transport import once_begun
from server.http.wire import Json, WireModel

_STARTED = int(time.time())


class ModelRequest(WireModel):
    model: str


async def _list(exchange: Exchange) -> Response:
    rows = [_describe(name, entry) for name, entry in exchange.registry.entries().items()]
    return JSONResponse({"object": "list", "data": rows})


async def _retrieve(exchange: Exchange) -> Response:
    if name := exchange.request.path_params["name"]:
        return JSONResponse(_describe(name, exchange.registry.entry(name)))
    return await _list(exchange)


async def _unload(exchange: Exchange) -> Response:
    asked = await exchange.parse(ModelRequest.checked)
    entry = exchange.registry.entry(asked.model)
    await exchange.registry.unload(asked.model)
    return JSONResponse(_describe(asked.model, entry))


async def _load(exchange: Exchange) -> Response:
    asked = await exchange.parse(ModelRequest.checked)
    return exchange.stream(await once_begun(_load_events(asked.model, exchange.registry)))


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
            ["task", "engine", "dtype", "device", "context_length", "vision", "draft", "memory"]
        )
    sizing = choice.sizing
    return row | {
        "task": choice.tasks[0],
        "engine": choice.engine,
        "dtype": sizing.plan.dtype,
        "device": sizing.plan.device_name,
        "context_length": sizing.context,
        "vision": entry.sees,
        "draft": spec.draft.name if spec.draft and choice.draft else None,
        "memory": {
            "needed_bytes": sizing.footprint.total,
            "weights_bytes": sizing.footprint.weights,
            "cache_bytes": entry.model.cache_bytes if entry.model else 0,
        },
    }


OPERATIONS = (
    Operation("GET", "/v1/models", "The served models", _list, reply=shapes.Models),
    Operation("GET", "/v1/models/{name:path}", "One model", _retrieve, reply=shapes.Model),
    Operation(
        "POST",
        "/v1/models/load",
        "Load a model",
        _load,
        ModelRequest,
        event=shapes.Progress | shapes.Model,
        framing=CHUNKS,
        needs_admin=True,
    ),
    Operation(
        "POST",
        "/v1/models/unload",
        "Unload a model",
        _unload,
        ModelRequest,
        shapes.Model,
        needs_admin=True,
    ),
)
