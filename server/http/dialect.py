"""What an API declares. Its routes, their guards and their document all follow from that."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from engines.errors import RequestError, WrongTaskError, as_request_error
from server.core.context import RequestContext, body_of
from server.core.validation import Json, Shape
from server.http.wire import Framing


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    summary: str
    handler: Callable[..., Awaitable[Any]]
    """A `Handler`; or it takes the request's context, the path's parameters and any `query`."""
    reply: Any = None
    framing: Framing | None = None
    """Where it can stream."""
    guard: Callable[[RequestContext], None] = lambda _: None
    """It may refuse a caller before the body is read."""
    takes_head: bool = False
    text_type: str | None = None
    """Of a reply that is text, and not JSON."""
    other_types: Sequence[str] = ()
    """Of any `Content` that it may answer with."""
    form_limit: str | None = None
    """Where it takes a form in place of JSON: the setting that bounds its `file`."""
    uses_models: bool = True
    """A cluster's gateway answers the others itself."""
    stores: bool = False
    """Whether what runs its models must have the stored data too, unless asked not to store."""

    @property
    def body(self) -> Any:
        return body_of(self.handler)


get, post, delete = (partial(Operation, method) for method in ("GET", "POST", "DELETE"))
get_stored, delete_stored = (partial(own, uses_models=False) for own in (get, delete))
upload = partial(post, form_limit="max_file_size", uses_models=False)
_ROUTES = {
    "rerank": "/v1/rerank",
    "transcription": "/v1/audio/transcriptions",
    "speech": "/v1/audio/speech",
}
ADMIN_ONLY = RequestContext.require_admin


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
        routes = {"embedding": self.embeds_at, **_ROUTES}
        if isinstance(error, WrongTaskError) and (route := routes.get(error.task)):
            return WrongTaskError(error.problem, error.task, f"Use it at {route}.", *error.remedies)
        return as_request_error(error)


Answerer = Callable[[RequestContext, Dialect, Operation, Sequence[Any]], Coroutine[Any, Any, Any]]
"""What runs an operation's handler. It is also given the path's parameters and any query."""


async def answer_here(
    request: RequestContext, _dialect: Dialect, operation: Operation, arguments: Sequence[Any]
) -> Any:
    if operation.body:
        return await request.run(operation.handler)
    return await operation.handler(request, *arguments)
