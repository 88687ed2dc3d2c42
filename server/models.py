"""GET /v1/models. Never loads a model."""

import time
from typing import Any

from fastapi import APIRouter

from engines.options import ModelSpec
from server.dependencies import ServedModels

router = APIRouter()
_STARTED = int(time.time())


@router.get("/v1/models")
async def list_models(registry: ServedModels) -> dict[str, Any]:
    return {"object": "list", "data": [_describe(registry.spec(name)) for name in registry.names]}


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, registry: ServedModels) -> dict[str, Any]:
    return _describe(registry.spec(name)) if name else await list_models(registry)


def _describe(spec: ModelSpec) -> dict[str, Any]:
    return {"id": spec.name, "object": "model", "created": _STARTED, "owned_by": "tokenmill"}
