"""What routes ask FastAPI for."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Annotated

from fastapi import Depends, Request

from engines.registry import Registry


async def _registry(request: Request) -> Registry:
    registry: Registry = request.app.state.registry
    return registry


async def _cleanup() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


ServedModels = Annotated[Registry, Depends(_registry)]
Cleanup = Annotated[AsyncExitStack, Depends(_cleanup, scope="request")]
"""Unwound after the response's last byte, or when the client goes away."""
