"""Typing a message: editing, history, and more than one line."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from engines.system.files import rename, state_folder
from server.terminal.output import aside

_VERSION, _KEPT = 1, 1000
_QUOTES = '"""'


def editor(*, keeps_history: bool) -> Callable[[], str]:
    """What it returns raises EOFError and KeyboardInterrupt as `input` does."""
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _send_unless_quoted(event: KeyPressEvent) -> None:
        if is_unfinished(event.current_buffer.text):
            event.current_buffer.newline(copy_margin=False)
        else:
            event.current_buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def _new_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    saved = SavedHistory(state_folder() / "history.jsonl")
    session = PromptSession[str](
        "> ",
        multiline=True,
        prompt_continuation=". ",
        history=saved if keeps_history else InMemoryHistory(),
        key_bindings=keys,
        output=create_output(sys.stderr),  # Standard output may be a file of replies.
    )

    def read() -> str:
        had_failed, text = saved.failure, session.prompt()
        if saved.failure and not had_failed:
            aside(saved.failure)
        return text

    return read


def is_unfinished(typed: str) -> bool:
    """Quotes that close on the line where they open, as a docstring's may, hold nothing open."""
    text = typed.strip().removeprefix("/system").lstrip()
    rest = text.removeprefix(_QUOTES)
    return rest != text and not (rest.endswith(_QUOTES) or _QUOTES in rest.partition("\n")[0])


def unquoted(typed: str) -> str:
    text = typed.strip()
    is_quoted = text.startswith(_QUOTES) and text[len(_QUOTES) :].endswith(_QUOTES)
    return text[len(_QUOTES) : -len(_QUOTES)].strip("\n") if is_quoted else text


class SavedHistory(History):
    """What the user has typed, kept between chats in a file that only they can read.

    A chat goes on if the file cannot be used. Lines of another version are passed over.
    """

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
