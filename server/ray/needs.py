"""What a request needs of the replica that answers it."""

from contextlib import suppress
from typing import NamedTuple

from engines.errors import RequestError
from server.core.context import RequestContext
from server.core.limits import read_within_limits
from server.core.validation import Json
from server.http.dialect import Operation
from server.ray.prefixes import Prefixes


class Needs(NamedTuple):
    prefixes: Prefixes
    slots: int
    """Of its model."""
    data: bool
    """It may err towards yes, which only leaves fewer replicas to choose from."""


def needs_of(request: RequestContext, operation: Operation) -> Needs:
    body, model = _read(request), None
    if isinstance(name := body.get("model"), str):
        model = request.registry.catalog.find(name)
    data = b'file_id"' in request.body  # Also a batch's input_file_id.
    if operation.stores:
        refers = bool(body.get("previous_response_id")) or b'"id"' in request.body
        data |= refers or body.get("store") is not False
    writes = operation.framing or "questions" in body  # Nothing is cached of the others.
    prefixes = Prefixes.of(body if writes else {}, request.owner)
    return Needs(prefixes, (model or request.config.models[0]).max_sequences, data)


def _read(request: RequestContext) -> Json:
    """What is wrong with it is for its handler to say."""
    with suppress(RequestError):
        return read_within_limits(request.body, request.settings)[0]
    return {}
