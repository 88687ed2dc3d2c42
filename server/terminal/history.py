"""What the user has typed, kept between chats in a file that only they can read."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import History

from engines.system.files import rename

_VERSION, _KEPT = 1, 1000


class SavedHistory(History):
    """A chat goes on if the file cannot be used. Lines of another version are passed over."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.failure: str | None = None

    def load_history_strings(self) -> Iterable[str]:
        lines: list[bytes] = []
        with suppress(OSError):
            lines = self._path.read_bytes().splitlines(keepends=True)
            if len(lines) > 2 * _KEPT:
                _append(shorter := self._path.with_suffix(f".{os.getpid()}"), lines[-_KEPT:])
                rename(shorter, self._path)
        for line in reversed(lines[-_KEPT:]):
            with suppress(ValueError):
                match json.loads(line):
                    case {"version": version, "text": str(text)} if version == _VERSION:
                        yield text

    def store_string(self, string: str) -> None:
        try:
            _append(self._path, [f"{json.dumps({'version': _VERSION, 'text': string})}\n".encode()])
        except OSError as error:
            self.failure = f"Your history is not saved in {self._path}: {error.strerror}."


def _append(path: Path, lines: list[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines(lines)
