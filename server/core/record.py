"""What is known of a request for the log and the metrics."""

import logging
import re
import time
import uuid
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from engines.errors import RequestError, UnknownModelError
from engines.types import Advance
from server.core.service import Service

logger = logging.getLogger("tokenmill")

_INDEX = re.compile(r"(?<=messages\[)\d+|(?<=input\[)\d+")
_PLAIN_NAME = re.compile(r"[\w./|:$\[\]-]{1,200}", re.ASCII)


@lru_cache(4096)
def _sightings(_name: str) -> Iterator[int]:
    return count()


class Record:
    """Its id, its line in the log, and its share of the metrics. None holds any text."""

    def __init__(self, id_: str | None, service: Service) -> None:
        self.id = id_ or f"req_{uuid.uuid4().hex}"
        self.model = self.replica = ""
        self.error: RequestError | None = None
        self.is_complete = False
        self.started = time.monotonic()
        self._metrics = service.metrics
        self.first_token: float | None = None
        self.tokens = {"prompt_tokens": 0, "cached_tokens": 0, "completion_tokens": 0}

    @property
    def outcome(self) -> str:
        if not (error := self.error):
            return "ok" if self.is_complete else "cancelled"
        if error.code == "overloaded":
            return "overloaded"
        return "failed" if error.is_fault else "refused"

    def read(self, tokens: int) -> None:
        self.tokens["prompt_tokens"] += tokens
        if self._metrics:
            self._metrics.prompt_tokens.labels(self.model).inc(tokens)

    def note_ignored(self, names: list[str]) -> None:
        """Each is logged once, since an agent sends the same in every turn."""
        if new := [n for n in names if not next(_sightings(_INDEX.sub("", n)))]:
            logger.info("Request %s: loosened or left out %s", self.id, ", ".join(new))

    def advance(self, step: Advance) -> None:
        """Runs on the engine's thread."""
        first_token = None
        if step.pause is None and self.first_token is None:
            first_token = self.first_token = time.monotonic() - self.started
        self.tokens["cached_tokens"] += step.cached
        self.tokens["completion_tokens"] += step.written
        if self._metrics:
            self._metrics.advance(self.model, step, first_token)

    def log(self, outcome: str, path: str = "", **transport: object) -> None:
        """`path` and `transport` say how it came."""
        fields = {"id": self.id, **transport, "outcome": outcome}
        fields["ms"] = _ms(time.monotonic() - self.started)
        named: dict[str, str | None] = {"path": path}
        if error := self.error:  # Not its message, which may quote a prompt or a reply.
            named |= {"reason": error.code, "field": error.field}
            if isinstance(unknown := error.__cause__, UnknownModelError):
                named["asked"] = unknown.name
        # A caller may put any text in these.
        fields |= {k: v if _PLAIN_NAME.fullmatch(v) else "other" for k, v in named.items() if v}
        if self.model:
            fields |= {"model": self.model, **self.tokens}
        if self.replica:
            fields["replica"] = self.replica
        if self.first_token is not None:
            fields["first_token_ms"] = _ms(self.first_token)
        logger.info("%s", " ".join(f"{k}={v}" for k, v in fields.items()), extra={"fields": fields})


def _ms(seconds: float) -> int:
    return round(1000 * seconds)
