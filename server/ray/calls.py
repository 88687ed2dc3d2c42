"""A handler's call and its answer, as they pass between the gateway and a replica."""

import asyncio
import io
import logging
import pickle
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self

from engines.errors import EngineError, RequestError, UnknownModelError, as_request_error
from server.core.context import Content, RequestContext
from server.core.service import Service
from server.dialects import DIALECTS
from server.http.dialect import Dialect, Operation, answer_here

logger = logging.getLogger("tokenmill")

_LONGEST_SILENCE = 1.0
_ROUTES = {(d.name, o.method, o.path): (d, o) for d in DIALECTS for o in d.operations}


@dataclass(frozen=True)
class Call:
    route: tuple[str, str, str]
    """By name, since the two may be of different releases while they are updated."""
    arguments: Sequence[Any]
    id: str
    owner: str
    is_admin: bool
    body: bytes
    upload: bytes | None
    upload_name: str

    @classmethod
    async def of(
        cls,
        request: RequestContext,
        dialect: Dialect,
        operation: Operation,
        arguments: Sequence[Any],
    ) -> Self:
        upload = await request.off_loop(request.upload.read) if request.upload else None
        return cls(
            (dialect.name, operation.method, operation.path),
            arguments,
            request.record.id,
            request.owner,
            request.is_admin,
            request.body,
            upload,
            request.upload_name,
        )


class _Whole(NamedTuple):
    answer: Any


class _Stream(NamedTuple):
    """Its events follow."""

    media_type: str | None
    """Where they are bytes."""


class _Event(NamedTuple):
    event: Any


class _Failure(NamedTuple):
    error: RequestError
    unknown_model: str | None = None
    """The log takes it from the error's cause, which is not pickled."""

    def throw(self) -> NoReturn:
        name = self.unknown_model
        raise self.error from (None if name is None else UnknownModelError(name, ()))


_News = _Whole | _Stream | _Event | _Failure | None


class _Update(NamedTuple):
    """News, with what the gateway needs for its keep-alives, headers and log."""

    news: _News
    replica: str
    wants_stream: bool
    losses: list[str]
    dropped_messages: int | None
    model: str
    tokens: dict[str, int]
    first_token: float | None


async def perform(call: Call, service: Service, replica: str) -> AsyncIterator[bytes]:
    """On a replica. Each update is pickled at once, since a handler may go on to change it."""
    async with RequestContext(service, call.id) as request:
        request.owner, request.is_admin = call.owner, call.is_admin
        request.receive(call.body)
        if call.upload is not None:
            request.upload, request.upload_name = io.BytesIO(call.upload), call.upload_name
        record = request.record
        async for news in _news(request, call):
            losses = request.losses if isinstance(news, _Whole | _Stream) else []
            head = replica, request.wants_stream, losses, request.dropped_messages
            yield pickle.dumps(
                _Update(news, *head, record.model, record.tokens, record.first_token)
            )


async def _news(request: RequestContext, call: Call) -> AsyncIterator[_News]:
    if call.route not in _ROUTES:
        yield _Failure(RequestError("not_ready", "The replicas are being updated. Ask again soon."))
        return
    working = asyncio.create_task(answer_here(request, *_ROUTES[call.route], call.arguments))
    request.cleanup.callback(working.cancel)
    silence = min(_LONGEST_SILENCE, request.settings.keep_alive_time / 2)
    try:
        while not (await asyncio.wait([working], timeout=silence))[0]:
            yield None
        match working.result():
            case AsyncIterator() as events:
                yield _Stream(None)
            case Content(media_type, AsyncIterator() as events):
                yield _Stream(media_type)
            case answer:
                yield _Whole(answer)
                return
        async for event in events:
            yield _Event(event)
    except Exception as failure:
        if not isinstance(failure, EngineError | RequestError):
            logger.exception("A request failed")
        cause = (error := as_request_error(failure)).__cause__
        name = cause.name if isinstance(cause, UnknownModelError) else None
        yield _Failure(error, name)


async def follow(
    updates: AsyncIterator[bytes],
    request: RequestContext,
    on_news: Callable[[str, Any], None] = lambda *_: None,
) -> Any:
    """On the gateway: what the handler has returned, once any first event has come too.

    Until then, the caller has had no part of it. `on_news` is told the replica, and the answer or
    its first event, or None while that is awaited.
    """

    async def next_update() -> _Update | None:
        if not (pickled := await anext(updates, None)):
            return None
        update: _Update = pickle.loads(pickled)
        record, request.wants_stream = request.record, update.wants_stream
        record.model, record.tokens = update.model, update.tokens
        record.first_token, record.replica = update.first_token, update.replica
        if isinstance(update.news, _Failure):
            update.news.throw()
        return update

    async def events(update: _Update | None) -> AsyncIterator[Any]:
        while update:
            assert isinstance(update.news, _Event)
            yield update.news.event
            update = await next_update()

    while (head := await next_update()) and head.news is None:
        on_news(head.replica, None)
    assert head
    if isinstance(head.news, _Stream):
        on_news(head.replica, None)
        first, media_type = await next_update(), head.news.media_type
        opening = first.news.event if first and isinstance(first.news, _Event) else None
        answer = Content(media_type, events(first)) if media_type else events(first)
    else:
        assert isinstance(head.news, _Whole)
        opening = answer = head.news.answer
    on_news(head.replica, opening)
    request.ignore(head.losses)
    request.dropped_messages = head.dropped_messages
    return answer
