"""The output: a result on each line. It is also the only record of what is done."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from engines.errors import RequestError
from server.batch.requests import Line, Requests
from server.config.problems import ConfigError
from server.core.validation import Json

# An id holds its format's version, its request's line number, and that line's digest.
_ID = "batch_req_1_{}_{:016x}"
_OUR_ID = re.compile(r"batch_req_1_(\d{1,12})_([0-9a-f]{16})")
_START = b'{"id":"batch_req_'
_RUN = "tokenmill"
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Run(NamedTuple):
    """What gave a result. Results of the first release do not say."""

    model: str
    engine: str
    dtype: str
    digest: str
    """Of its weights' identity and its system message."""


class Results:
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
