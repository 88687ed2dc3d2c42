"""The records of a JSON file: one on each line, or the items of one array."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO

import ijson

_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_PIECE_BYTES = 2**16
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


class RecordError(Exception):
    """The file cannot be read past this place. The message goes on from the file's name."""


def as_record(value: object) -> str:
    """On one line, even for readers that split lines at more than \\n."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).translate(_LINE_BREAKS)


def json_records(path: Path, most_bytes: int = sys.maxsize) -> Iterator[tuple[int, bytes]]:
    """Each with its number. A blank line is empty."""
    with path.open("rb") as file:
        head = file.read(_PIECE_BYTES)
        start = len(head) - len(head := head.removeprefix(codecs.BOM_UTF8))
        file.seek(start)
        if _ARRAY.match(head):
            yield from _items(_Bounded(file, most_bytes))
            return
        for number in count(1):
            if not (text := file.readline(most_bytes)):
                return
            if len(text) == most_bytes and not text.endswith(b"\n"):
                raise _too_long(number, most_bytes)
            yield number, text.removeprefix(codecs.BOM_UTF8).strip()


class _Bounded:
    """A file that gives only so much for each item."""

    def __init__(self, file: IO[bytes], most: int) -> None:
        self._file, self._most = file, most
        self.number, self.start = 1, 0

    def read(self, size: int) -> bytes:
        if self._file.tell() - self.start > self._most:
            raise _too_long(self.number, self._most)
        return self._file.read(size)

    def note_item(self) -> None:
        self.number, self.start = self.number + 1, self._file.tell()


def _items(file: _Bounded) -> Iterator[tuple[int, bytes]]:
    try:
        for item in ijson.items(file, "item", buf_size=_PIECE_BYTES):
            yield file.number, json.dumps(item, default=float).encode()
            file.note_item()
    except (ijson.JSONError, ValueError, RecursionError) as error:
        problem = f"is no valid JSON array in UTF-8, from item {file.number} on."
        raise RecordError(f"{problem} Correct it, or put one object on each line.") from error


def _too_long(number: int, most: int) -> RecordError:
    problem = f"has over {most} bytes in request {number}."
    return RecordError(f"{problem} Shorten it, or raise max_body_size in the server's config.")
