"""Each request's id, its line in the log, and its share of the metrics. None holds any text."""

import itertools
import logging
import re
import time
import uuid
from collections.abc import Container, Iterator
from contextvars import ContextVar
from functools import lru_cache

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.errors import RequestError, UnknownModelError
from engines.types import Advance
from server.http.errors import CLIENT_WENT_AWAY
from server.http.wire import REQUEST_ID_HEADER
from server.monitoring.metrics import Metrics

logger = logging.getLogger("tokenmill")

_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_INDEX = re.compile(r"(?<=messages\[)\d+|(?<=input\[)\d+")
# Asked for every few seconds, so they are logged only when they fail.
_PROBES = ("/health", "/ready", "/metrics", "/v1/models")
_PAGES_FILES = "/static/"  # Dozens for each visit.
_PLAIN_NAME = re.compile(r"[\w./|:$\[\]-]{1,200}", re.ASCII)


@lru_cache(4096)
def _sightings(_name: str) -> Iterator[int]:
    return itertools.count()


class Record:
    def __init__(self, id_: str, metrics: Metrics) -> None:
        self.id = id_
        self.model = ""
        self.status = 0
        self.late_status = 0
        """Of a fault in a stream that had begun with 200."""
        self.error: RequestError | None = None
        self.is_complete = False
        self._metrics = metrics
        self.started = time.monotonic()
        self._first_token: float | None = None
        self._tokens = {"prompt_tokens": 0, "cached_tokens": 0, "completion_tokens": 0}

    def read(self, tokens: int) -> None:
        self._tokens["prompt_tokens"] += tokens
        self._metrics.prompt_tokens.labels(self.model).inc(tokens)

    def note_ignored(self, names: list[str]) -> None:
        """Each is logged once, since an agent sends the same in every turn."""
        if new := [n for n in names if not next(_sightings(_INDEX.sub("", n)))]:
            logger.info("Request %s: loosened or left out %s", self.id, ", ".join(new))

    def advance(self, step: Advance) -> None:
        """Runs on the engine's thread."""
        metrics, model = self._metrics, self.model
        if step.pause is not None:
            metrics.between_tokens.labels(model).observe(step.pause)
        elif self._first_token is None:
            self._first_token = time.monotonic() - self.started
            metrics.first_token.labels(model).observe(self._first_token)
        self._tokens["cached_tokens"] += step.cached
        self._tokens["completion_tokens"] += step.written
        for counter, count in [
            (metrics.cached_tokens, step.cached),
            (metrics.completion_tokens, step.written),
            (metrics.drafted_tokens, step.drafted),
            (metrics.accepted_tokens, step.written - 1),
        ]:
            if count > 0:
                counter.labels(model).inc(count)

    def close(self, method: str, route: str, path: str) -> None:
        outcome = "refused" if (route, self.status) == ("/ready", 503) else self._outcome()
        self._metrics.requests.labels(route, outcome).inc()
        if outcome == "ok" and (route in _PROBES or route.startswith(_PAGES_FILES)):
            return
        fields: dict[str, object] = {"id": self.id, "method": method, "route": route}
        fields |= {
            "status": self.status,
            "outcome": outcome,
            "ms": _ms(time.monotonic() - self.started),
        }
        fields["path"] = _if_plain(path)
        fields |= self._reason()
        if self.model:
            fields |= {"model": self.model, **self._tokens}
        if self._first_token is not None:
            fields["first_token_ms"] = _ms(self._first_token)
        logger.info("%s", " ".join(f"{k}={v}" for k, v in fields.items()), extra={"fields": fields})

    def _reason(self) -> dict[str, str]:
        """Not the message, which may quote a prompt or a reply."""
        if not (error := self.error):
            return {}
        named = {"reason": error.code, "field": error.field}
        if isinstance(unknown := error.__cause__, UnknownModelError):
            named["asked"] = unknown.name
        return {key: _if_plain(value) for key, value in named.items() if value}

    def _outcome(self) -> str:
        status = self.late_status or self.status
        if status == CLIENT_WENT_AWAY or (status < 400 and not self.is_complete):
            return "cancelled"
        if status == 429:
            return "overloaded"
        return "ok" if status < 400 else "refused" if status < 500 else "failed"


CURRENT = ContextVar[Record]("record")


class Recorder:
    def __init__(
        self, app: ASGIApp, metrics: Metrics, paths: Container[str], *, returns_id: bool
    ) -> None:
        self._paths = paths
        self._app, self._metrics, self._returns_id = app, metrics, returns_id

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get(REQUEST_ID_HEADER, "")
        record = Record(
            given if _PLAIN_ID.fullmatch(given) else f"req_{uuid.uuid4().hex}", self._metrics
        )

        async def recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                headers = MutableHeaders(scope=message)
                if self._returns_id:
                    headers[REQUEST_ID_HEADER] = record.id
                if own_header := scope["dialect"].id_header:
                    headers[own_header] = record.id
            else:
                record.is_complete = not message.get("more_body")
            await send(message)

        with_record = CURRENT.set(record)
        try:
            await self._app(scope, receive, recorded)
        finally:
            CURRENT.reset(with_record)
            # A guard's refusal has met no route, and unknown paths would be labels without end.
            path: str = scope["path"] if scope["path"] in self._paths else "other"
            route = scope.get("route")
            record.close(scope["method"][:16], route.path_format if route else path, scope["path"])


def _if_plain(name: str) -> str:
    """A caller may put any text in its place."""
    return name if _PLAIN_NAME.fullmatch(name) else "other"


def _ms(seconds: float) -> int:
    return round(1000 * seconds)
