"""A batch's input. It is read more than once, and never held."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import RequestError
from server.apis.openai.batches.store import ENDPOINTS, endpoint_of
from server.batch.records import json_records
from server.client.bodies import encoded
from server.config.problems import ConfigError
from server.config.schema import Settings
from server.core.limits import check_size

_KEYS = ("custom_id", "method", "url", "body")
_MOST_NAMES = 100


@dataclass(frozen=True)
class Line:
    number: int
    custom_id: str | float | None = None
    url: str = ""
    body: bytes = b""
    model: Any = None
    problem: RequestError | None = None
    """Why it cannot be sent."""
    unknown_keys: tuple[str, ...] = ()


class Source(ABC):
    is_strict = True
    """Whether each result must be of its own line. If not, any line with its request takes it."""

    def __init__(self, path: Path, model: str | None) -> None:
        """`model` replaces each line's own."""
        self.path, self._model = path, model
        self.digests = array("Q", [0])
        """By line number. A blank line has 0."""

    @property
    def count(self) -> int:
        return len(self.digests) - self.digests.count(0)

    def without(self, is_done: Callable[[int], object]) -> Iterator[Line]:
        number = 0
        for number, text in self._texts():
            if number >= len(self.digests):  # Added meanwhile, and so for the next run.
                return
            self.check_unchanged(number, text)
            if text and not is_done(number):
                yield self._line(number, text)
        if number + 1 < len(self.digests):
            raise self._changed()

    def check_unchanged(self, number: int, text: bytes) -> None:
        if number >= len(self.digests) or self._digest(text) != self.digests[number]:
            raise self._changed()

    def spoils_all(self, refusal: RequestError) -> bool:
        """Whether every other line would meet it too."""
        return False

    @abstractmethod
    def _texts(self) -> Iterator[tuple[int, bytes]]:
        """Numbered from 1, with no gaps."""

    @abstractmethod
    def _line(self, number: int, text: bytes) -> Line: ...

    def _changed(self) -> ConfigError:
        return ConfigError(f"{self.path} changed while it was being read. Run the command again.")

    def _digest(self, text: bytes) -> int:
        return _hash(json.dumps(self._model).encode() + text) if text else 0


class Requests(Source):
    """In OpenAI's format."""

    def __init__(
        self,
        path: Path,
        model: str | None,
        limits: Settings,
        endpoint: str | None = None,
        on_line: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`endpoint` is the one that all must name."""
        super().__init__(path, model)
        self._limits, self._endpoint = limits, endpoint
        self.models: dict[str | None, int] = {}
        """Some of those that good lines name, each with the first such line."""
        self.problems: dict[int, RequestError] = {}
        """The first few, by line."""
        ids, numbers = array("Q"), array("Q")
        for number, text in self._texts():
            on_line(number)
            self.digests.append(self._digest(text))
            if not text:
                continue
            line = self._read(number, text)
            if line.custom_id is not None:
                ids.append(_hash(str(line.custom_id).encode(errors="surrogatepass")))
                numbers.append(number)
            if line.problem and len(self.problems) < _MOST_NAMES:
                self.problems[number] = line.problem
            if not line.problem and len(self.models) < _MOST_NAMES:
                self.models.setdefault(line.model if isinstance(line.model, str) else None, number)
        self._is_repeat = np.zeros(len(self.digests), bool)
        self._is_repeat[numbers] = True
        self._is_repeat[np.asarray(numbers)[np.unique(ids, return_index=True)[1]]] = False
        for number in np.flatnonzero(self._is_repeat)[:_MOST_NAMES].tolist():
            self.problems.setdefault(number, _repeats(number, "an earlier custom_id"))

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        return json_records(self.path, self._limits.max_body_size)

    def _line(self, number: int, text: bytes) -> Line:
        line = self._read(number, text)
        if not self._is_repeat[number]:
            return line
        # With no id of its own, or a reader would take it for the first one's result.
        return Line(number, problem=_repeats(number, f"the custom_id {line.custom_id!r}"))

    def _read(self, number: int, text: bytes) -> Line:
        def bad(code: str, problem: str, custom_id: str | float | None = None) -> Line:
            return Line(number, custom_id, problem=RequestError(code, f"Line {number} {problem}"))

        try:
            check_size(text, self._limits)
            request = json.loads(text.decode())
        except RequestError as error:
            return bad(error.code, f"is too large. {error}")
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", None) or type(error).__name__
            return bad(
                "invalid_json_line", f"is not JSON in UTF-8 ({cause}). Put one object there."
            )
        if not (isinstance(request, dict) and _is_id(id_ := request.get("custom_id"))):
            return bad("invalid_custom_id", "needs a 'custom_id' string, a 'url' and a 'body'.")
        if str(request.get("method") or "POST").upper() != "POST":
            return bad("invalid_method", "must have POST as its 'method'.", id_)
        url, allowed = (
            endpoint_of(request.get("url")),
            [self._endpoint] if self._endpoint else ENDPOINTS,
        )
        if url is None or url not in allowed:
            return bad("invalid_url", f"must have as its 'url' one of: {', '.join(allowed)}.", id_)
        if not isinstance(body := request.get("body"), dict):
            return bad("invalid_body", "must have the request, as an object, in 'body'.", id_)
        if body.get("stream"):
            return bad("invalid_body", "asks for a stream. Remove 'stream'.", id_)
        body |= {"model": self._model} if self._model else {}
        unknown = tuple(key for key in request if key not in _KEYS)
        return Line(number, id_, url, encoded(body), body.get("model"), unknown_keys=unknown)


def _is_id(value: Any) -> bool:
    return type(value) in (str, int) or (isinstance(value, float) and math.isfinite(value))


def _repeats(number: int, what: str) -> RequestError:
    return RequestError("duplicate_custom_id", f"Line {number} repeats {what}. Give it its own.")


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
