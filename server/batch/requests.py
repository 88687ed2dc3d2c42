"""The input: a request on each line. It is read twice, and never held."""

import codecs
import hashlib
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engines.errors import RequestError
from server.client.bodies import encoded
from server.config.problems import ConfigError

_URLS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/rerank")
_KEYS = ("custom_id", "method", "url", "body")
_MOST_NAMES = 100


@dataclass(frozen=True)
class Line:
    number: int
    custom_id: str | None = None
    url: str = ""
    body: bytes = b""
    model: Any = None
    problem: RequestError | None = None
    """Why it cannot be sent."""
    unknown_keys: tuple[str, ...] = ()


class Requests:
    def __init__(self, path: Path, model: str | None) -> None:
        """`model` replaces each line's own."""
        if not path.is_file():
            raise ConfigError(f"{path} is not a file. Name one with a request on each line.")
        self.path, self._model = path, model
        self.digests = array("Q", [0])
        """By line number. A blank line has 0."""
        self.models: set[str | None] = set()
        """Some of those that good lines name."""
        self.first_problem: RequestError | None = None
        ids, numbers = array("Q"), array("Q")
        for number, text in self._texts():
            self.digests.append(self._digest(text))
            if not text:
                continue
            line = self._read(number, text)
            self.first_problem = self.first_problem or line.problem
            if line.custom_id is not None:
                ids.append(_hash(line.custom_id.encode(errors="surrogatepass")))
                numbers.append(number)
            if not line.problem and len(self.models) < _MOST_NAMES:
                self.models.add(line.model if isinstance(line.model, str) else None)
        self.count = len(self.digests) - self.digests.count(0)
        self._is_repeat = np.zeros(len(self.digests), bool)
        self._is_repeat[numbers] = True
        self._is_repeat[np.asarray(numbers)[np.unique(ids, return_index=True)[1]]] = False

    def without(self, done: bytearray) -> Iterator[Line]:
        """Those whose numbers are not marked."""
        number = 0
        for number, text in self._texts():
            if number >= len(self.digests):  # Added meanwhile, and so for the next run.
                return
            if self._digest(text) != self.digests[number]:
                raise self._changed()
            if text and not done[number]:
                line = self._read(number, text)
                yield _repeated(line) if self._is_repeat[number] else line
        if number + 1 < len(self.digests):
            raise self._changed()

    def _changed(self) -> ConfigError:
        return ConfigError(f"{self.path} changed while it was being read. Run the command again.")

    def _texts(self) -> Iterator[tuple[int, bytes]]:
        with self.path.open("rb") as file:
            for number, text in enumerate(file, 1):
                yield number, text.removeprefix(codecs.BOM_UTF8).strip()

    def _digest(self, text: bytes) -> int:
        return _hash(json.dumps(self._model).encode() + text) if text else 0

    def _read(self, number: int, text: bytes) -> Line:
        def bad(code: str, problem: str, custom_id: str | None = None) -> Line:
            return Line(number, custom_id, problem=RequestError(code, f"Line {number} {problem}"))

        try:
            request = json.loads(text.decode())
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", None) or type(error).__name__
            return bad(
                "invalid_json_line", f"is not JSON in UTF-8 ({cause}). Put one object there."
            )
        if not (isinstance(request, dict) and isinstance(id_ := request.get("custom_id"), str)):
            return bad("invalid_custom_id", "needs a 'custom_id' string, a 'url' and a 'body'.")
        if request.get("method", "POST") != "POST":
            return bad("invalid_method", "must have POST as its 'method'.", id_)
        if (url := request.get("url")) not in _URLS:
            return bad("invalid_url", f"must have as its 'url' one of: {', '.join(_URLS)}.", id_)
        if not isinstance(body := request.get("body"), dict):
            return bad("invalid_body", "must have the request, as an object, in 'body'.", id_)
        if body.get("stream"):
            return bad("invalid_body", "asks for a stream. Remove 'stream'.", id_)
        body |= {"model": self._model} if self._model else {}
        unknown = tuple(key for key in request if key not in _KEYS)
        return Line(number, id_, url, encoded(body), body.get("model"), unknown_keys=unknown)


def _repeated(line: Line) -> Line:
    """With no id of its own, or a reader would take it for the first one's result."""
    problem = f"Line {line.number} repeats the custom_id {line.custom_id!r}. Give it its own."
    return Line(line.number, problem=RequestError("duplicate_custom_id", problem))


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
