"""What an API declares. Its routes, their guards and their document all follow from that."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict

from engines.errors import RequestError
from server.http.exchange import Current, Exchange
from server.http.keys import require_admin
from server.http.transport import Framing
from server.http.wire import Json


class Shape(BaseModel):
    """Of a reply, for the OpenAPI document. A test holds real replies to it."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    answer: Callable[[Exchange], Coroutine[Any, Any, Response]]
    body: Any = None
    reply: Any = None
    event: Any = None
    """What each event holds, where it can stream."""
    framing: Framing = field(default_factory=Framing)
    needs_admin: bool = False
    takes_head: bool = False

    def add_to(self, router: APIRouter) -> None:
        async def endpoint(exchange: Current) -> Response:
            if self.needs_admin:
                require_admin(exchange.request)
            if not self.body:
                return await self.answer(exchange)
            return await exchange.answer(self.answer, self.framing, can_stream=bool(self.event))

        methods = [self.method, *["HEAD"] * self.takes_head]
        router.add_api_route(self.path, endpoint, methods=methods)


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    claims: Callable[[Request], bool]
    """Whether a request is meant for it, even one that has no route here."""
    operations: Sequence[Operation]
    error_body: Callable[[RequestError], Json]
    error_shape: type[Shape]
    signpost: str
    """For a caller that has missed its routes."""
    id_header: str | None = None
    """Where its clients look for a request's id."""
    embeds_at: str = "/v1/embeddings"
    """Where its clients are sent with an embedding model."""
