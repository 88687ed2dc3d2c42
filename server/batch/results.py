"""The output: a result on each line. It is also the only record of what is done."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from server.batch.requests import Line, Requests
from server.client.client import Json
from server.client.errors import RefusedError
from server.config.problems import ConfigError

# An id holds its format's version, its request's line number, and that line's digest.
_ID = "batch_req_1_{}_{:016x}"
_OUR_ID = re.compile(r"batch_req_1_(\d{1,12})_([0-9a-f]{16})")
_START = b'{"id":"batch_req_'
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class Results:
    def __init__(self, file: BinaryIO, requests: Requests) -> None:
        self._file, self._requests = file, requests
        self.done = bytearray(len(requests.digests))
        """By line number."""
        self.count = self.failed = 0
        file.seek(0)
        whole = 0
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n") and _is_torn(text):
                break
            if text.strip():
                self._note(number, text)
            whole += len(text)
        file.truncate(whole)
        file.seek(max(0, whole - 1))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")

    def _note(self, place: int, text: bytes) -> None:
        name, digests = self._file.name, self._requests.digests
        try:
            result = json.loads(text)
            [(number, digest)] = _OUR_ID.findall(result["id"])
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

    def write(self, line: Line, response: Json | None, refusal: RefusedError | None) -> None:
        result = {
            "id": _ID.format(line.number, self._requests.digests[line.number]),
            "custom_id": line.custom_id,
            "response": response,
            "error": refusal and {"code": refusal.code, "message": str(refusal)},
        }
        # Some readers split lines at more than \n. Half a surrogate pair becomes JSON's escape.
        text = json.dumps(result, separators=(",", ":"), ensure_ascii=False).translate(_LINE_BREAKS)
        self._file.write(f"{text}\n".encode(errors="backslashreplace"))
        self._file.flush()
        self._mark(line.number, result)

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
                yield Results(file, requests)
                os.fsync(file.fileno())
        except Timeout:
            raise ConfigError(f"Another batch is writing {path}. Wait for it to end.") from None
    with suppress(OSError):  # All is done, so a second holder would have nothing to write.
        Path(lock).unlink()
