"""What an API declares. Its routes, their guards and their document all follow from that."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from engines.errors import RequestError, WrongTaskError, as_request_error
from server.core.validation import Json, Shape
from server.http.wire import Framing


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    handler: Callable[..., Awaitable[Any]]
    """It takes the request's context. Without a `body`, the path's parameters follow."""
    body: Any = None
    reply: Any = None
    event: Any = None
    """What each event holds, where it can stream."""
    framing: Framing = field(default_factory=Framing)
    needs_admin: bool = False
    takes_head: bool = False
    takes_query: bool = False
    """As its handler's last argument."""
    text_type: str | None = None
    """Of a reply that is text, and not JSON."""


get, post = partial(Operation, "GET"), partial(Operation, "POST")


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    claims: Callable[[str, str, Mapping[str, str]], bool]
    """Whether a method, path and headers are meant for it, even where it has no such route."""
    operations: Sequence[Operation]
    error_body: Callable[[RequestError, str], Json]
    """It is also given the request's id."""
    error_shape: type[Shape]
    signpost: str
    """For a caller that has missed its routes."""
    id_header: str | None = None
    """Where its clients look for a request's id."""
    embeds_at: str = "/v1/embeddings"
    """Where its clients are sent with an embedding model."""

    def explain(self, error: Exception) -> RequestError:
        """With the remedy that its clients have."""
        routes = {"embedding": self.embeds_at, "rerank": "/v1/rerank"}
        if isinstance(error, WrongTaskError) and (route := routes.get(error.task)):
            return WrongTaskError(error.problem, error.task, f"Use it at {route}.", *error.remedies)
        return as_request_error(error)
