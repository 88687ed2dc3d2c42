"""Files in OpenAI's batch format, with a request or a result on each line."""

import codecs
import hashlib
import json
import os
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from engines.errors import RequestError
from server.client.bodies import encoded
from server.config.problems import ConfigError
from server.core.validation import Json

_URLS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/rerank")
_KEYS = ("custom_id", "method", "url", "body")
_MOST_NAMES = 100
# An id holds its format's version, its request's line number, and that line's digest.
_ID = "batch_req_1_{}_{:016x}"
_OUR_ID = re.compile(r"batch_req_1_(\d{1,12})_([0-9a-f]{16})")
_START = b'{"id":"batch_req_'
_RUN = "tokenmill"
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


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
    """The input. It is read twice, and never held."""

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


class Run(NamedTuple):
    """What gave a result. Results of the first release do not say."""

    model: str
    engine: str
    dtype: str
    digest: str
    """Of its weights' identity and its system message."""


class Results:
    """The output. It is also the only record of what is done."""

    def __init__(self, file: BinaryIO, requests: Requests) -> None:
        self._file, self._requests = file, requests
        self.done = bytearray(len(requests.digests))
        """By line number."""
        self.count = self.failed = 0
        self.runs: dict[str, Run] = {}
        """By model."""
        self._size = self._checksum = 0
        file.seek(0)
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n") and _is_torn(text):
                break
            if text.strip():
                self._note(number, text)
            self._count_in(text)
        file.truncate(self._size)
        file.seek(max(0, self._size - 1))
        if file.read(1) not in (b"", b"\n"):
            self._append(b"\n")

    def _note(self, place: int, text: bytes) -> None:
        name, digests = self._file.name, self._requests.digests
        try:
            result = json.loads(text)
            [(number, digest)] = _OUR_ID.findall(result["id"])
            if _RUN in result:
                run = Run(**result[_RUN])
                self.runs.setdefault(run.model, run)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ConfigError(
                f"Line {place} of {name} is not a result that this release wrote, so the file is "
                "left as it is. Name a new file for the results."
            ) from None
        if int(number) >= len(digests) or digests[int(number)] != int(digest, 16):
            raise ConfigError(
                f"Line {place} of {name} answers another request, or another --model, than line "
                f"{number} of {self._requests.path}. If you changed that line, delete its "
                "result. If you moved or removed lines, name a new file."
            )
        if not self.done[int(number)]:
            self._mark(int(number), result)

    def write(
        self,
        line: Line,
        response: Json | None,
        refusal: RequestError | None,
        run: Run | None = None,
    ) -> None:
        result: Json = {
            "id": _ID.format(line.number, self._requests.digests[line.number]),
            "custom_id": line.custom_id,
            "response": response,
            "error": refusal and {"code": refusal.code, "message": str(refusal)},
        }
        if run:
            result[_RUN] = self.runs.setdefault(run.model, run)._asdict()
        # Some readers split lines at more than \n. Half a surrogate pair becomes JSON's escape.
        text = json.dumps(result, separators=(",", ":"), ensure_ascii=False).translate(_LINE_BREAKS)
        self._append(f"{text}\n".encode(errors="backslashreplace"))
        self._mark(line.number, result)

    def finish(self) -> None:
        """Raises unless its name still leads to all that was written."""
        os.fsync(self._file.fileno())
        self._file.seek(checksum := 0)
        while piece := self._file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
        if not self._is_in_place() or checksum != self._checksum:
            raise self._lost()

    def _append(self, text: bytes) -> None:
        if not self._is_in_place():
            raise self._lost()
        self._file.write(text)
        self._file.flush()
        self._count_in(text)

    def _count_in(self, text: bytes) -> None:
        self._size, self._checksum = self._size + len(text), zlib.crc32(text, self._checksum)

    def _is_in_place(self) -> bool:
        ours = os.fstat(self._file.fileno())
        with suppress(FileNotFoundError):
            return ours.st_size == self._size and os.path.samestat(
                ours, Path(self._file.name).stat()
            )
        return False

    def _lost(self) -> ConfigError:
        return ConfigError(
            f"{self._file.name} was changed, replaced or deleted while the batch wrote to it. "
            "Run the same command again, which does the lines that it lacks."
        )

    def _mark(self, number: int, result: Json) -> None:
        self.done[number] = True
        self.count += 1
        self.failed += bool(result.get("error"))


def _is_torn(text: bytes) -> bool:
    """By a kill or a full disk. A loss of power may leave zeros too."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return _START.startswith(text.rstrip(b"\0")[: len(_START)])
    return False


@contextmanager
def open_results(path: Path, requests: Requests) -> Iterator[Results]:
    is_taken = path.exists() and (not path.is_file() or path.samefile(requests.path))
    if is_taken or str(path) == "-":
        raise ConfigError(f"{path} cannot take the results. Name a file of their own.")
    with path.open("a+b") as file:
        try:
            with FileLock(lock := f"{path.resolve()}.lock", blocking=False):
                yield (results := Results(file, requests))
                results.finish()
        except Timeout:
            raise ConfigError(f"Another batch is writing {path}. Wait for it to end.") from None
    with suppress(OSError):  # All is done, so a second holder would have nothing to write.
        Path(lock).unlink()
