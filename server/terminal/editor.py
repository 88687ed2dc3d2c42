"""Typing a message: editing, history, and more than one line."""

import sys
from collections.abc import Callable

from prompt_toolkit import PromptSession
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from engines.system.files import state_folder
from server.terminal.history import SavedHistory
from server.terminal.output import aside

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
