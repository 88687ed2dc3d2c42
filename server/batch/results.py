"""A batch's results in OpenAI's format, one on each line."""

import json
import os
import re
import zlib
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock, Timeout

from engines.errors import RequestError
from server.apis.openai.dialect import OPENAI
from server.batch.records import as_record
from server.batch.requests import Line, Source
from server.batch.runs import Run
from server.config.problems import ConfigError
from server.core.context import RequestContext
from server.core.validation import Json
from server.http.wire import status_of

HANDLERS = {o.path: o.handler for o in OPENAI.operations if o.method == "POST"}
# An id holds its format's version, its request's line number, and that line's digest.
_ID = "batch_req_1_{}_{:016x}"
_OUR_ID = re.compile(r"batch_req_1_(\d{1,12})_([0-9a-f]{16})")
_START = b'{"id":"batch_req_'
_RUN = "tokenmill"


class Results:
    """The output. It is also the only record of what is done."""

    def __init__(self, file: BinaryIO, requests: Source) -> None:
        self._file, self._requests = file, requests
        self._places = array("Q", bytes(8 * len(requests.digests)))
        """By line number: 1 past the start of its result, or 0 while it has none."""
        self.tokens = Counter[str]()
        self.count = self.failed = 0
        self.runs: dict[str, Run] = {}
        """By model."""
        self._size = self._checksum = 0
        self._failure: OSError | None = None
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
            run = Run(**result[_RUN]) if _RUN in result else None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ConfigError(
                f"Line {place} of {name} is not a result that this release wrote, so the file is "
                "left as it is. Name a new file for the results."
            ) from None
        line: int | None = int(number)
        if not self._requests.is_strict:
            line = None if result.get("error") else self._claim(int(digest, 16))
        elif int(number) >= len(digests) or digests[int(number)] != int(digest, 16):
            raise ConfigError(
                f"Line {place} of {name} answers another request, or another --model, than line "
                f"{number} of {self._requests.path}. If you changed that line, delete its "
                "result. If you moved or removed lines, name a new file."
            )
        if line is not None and not self.has(line):
            self._mark(line, result, self._size)
            if run:
                self.runs.setdefault(run.model, run)

    def _claim(self, digest: int) -> int | None:
        """The first line with that request that has no result yet."""
        digests, order = self._requests.digests, self._by_digest
        at = bisect_left(order, (digest, True), key=lambda n: (digests[n], not self.has(n)))
        return order[at] if at < len(order) and digests[order[at]] == digest else None

    @cached_property
    def _by_digest(self) -> Sequence[int]:
        return array("Q", np.argsort(self._requests.digests, kind="stable"))

    def has(self, number: int) -> bool:
        return bool(self._places[number])

    def of(self, number: int) -> Json:
        self._file.seek(self._places[number] - 1)
        return dict(json.loads(self._file.readline()))

    def write(
        self,
        line: Line,
        answer: Json | RequestError,
        request: RequestContext | None = None,
        run: Run | None = None,
    ) -> None:
        """A line that was not sent has no `request`."""
        refusal = OPENAI.explain(answer) if isinstance(answer, RequestError) else None
        response: Json | None = None
        if request:
            response = {
                "status_code": status_of(refusal) if refusal else 200,
                "request_id": request.record.id,
                "body": OPENAI.error_body(refusal, request.record.id) if refusal else answer,
            }
            if request.ignored and not refusal:
                response["ignored_fields"] = request.ignored
        result: Json = {
            "id": _ID.format(line.number, self._requests.digests[line.number]),
            "custom_id": line.custom_id,
            "response": response,
            "error": refusal and {"code": refusal.code, "message": str(refusal)},
        }
        if run:
            result[_RUN] = self.runs.setdefault(run.model, run)._asdict()
        start = self._size
        # Half a surrogate pair becomes JSON's escape.
        self._append(f"{as_record(result)}\n".encode(errors="backslashreplace"))
        self._mark(line.number, result, start)

    def finish(self) -> None:
        """Raises unless its name still leads to all that was written."""
        os.fsync(self._file.fileno())
        self._file.seek(checksum := 0)
        while piece := self._file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
        if not self._is_in_place() or checksum != self._checksum:
            raise self._lost()

    def _append(self, text: bytes) -> None:
        if self._failure:  # Half a line would look like another's change.
            raise self._failure
        if not self._is_in_place():
            raise self._lost()
        try:
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            self._failure = error
            raise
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

    def _mark(self, number: int, result: Json, start: int) -> None:
        self._places[number] = start + 1
        self.count += 1
        self.failed += bool(result.get("error"))
        match result:
            case {"response": {"body": {"usage": dict(usage)}}}:
                self.tokens.update(dict(_counts(usage)))


def _counts(usage: Json) -> Iterator[tuple[str, int]]:
    """Under the names that Responses has for them."""
    for key, value in usage.items():
        if isinstance(value, dict):
            yield from _counts(value)
        elif isinstance(value, int):
            yield key.replace("prompt_", "input_").replace("completion_", "output_"), value


def _is_torn(text: bytes) -> bool:
    """By a kill or a full disk. A loss of power may leave zeros too."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return _START.startswith(text.rstrip(b"\0")[: len(_START)])
    return False


@contextmanager
def open_results(path: Path, requests: Source) -> Iterator[Results]:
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
