"""Tables to paste into a bug report: in Markdown, and aligned for a terminal too."""

import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple

import psutil

from engines.system.processor import processor_name

_WIDEST_PADDING = 90  # One long cell must not make every line wrap.
_MARKUP = re.compile(r"[\\|`<\[]")


class Row(NamedTuple):
    name: str
    text: str
    is_fault: bool = False


class FaultError(Exception):
    """A check found something broken."""


class SkippedError(Exception):
    """A check does not apply, or cannot run here."""


def checked(name: str, check: Callable[..., str], *arguments: object) -> Row:
    """What a check returns, or why it did not. No failure may hide the other rows."""
    try:
        return Row(name, check(*arguments))
    except SkippedError as why:
        return Row(name, f"Skipped: {why}")
    except MemoryError:
        return Row(name, "Skipped: there is too little memory")
    except Exception as error:
        is_ours = type(error).__module__.startswith(("server.", "engines.", "tokenizers_ext."))
        return Row(name, str(error) if is_ours else f"{type(error).__name__}: {error}", True)


@contextmanager
def or_skipped() -> Iterator[None]:
    """Around another library's work, whose failure is no fault of ours."""
    try:
        yield
    except Exception as error:
        raise SkippedError(str(error)) from error


def machine_rows() -> list[Row]:
    return [
        Row("Tokenmill", f"{version('tokenmill')}, on Python {platform.python_version()}"),
        Row("System", platform.platform(terse=True)),
        Row("CPU", f"{processor_name()}, with {psutil.cpu_count()} logical cores"),
    ]


def table(rows: Sequence[Row]) -> str:
    """The first row is its head."""
    cells = [(row.name, "FAULT: " * row.is_fault + _inert(row.text)) for row in rows]
    left, right = (min(_WIDEST_PADDING, max(map(len, own))) for own in zip(*cells, strict=True))
    cells.insert(1, ("-" * left, "-" * right))
    return "\n".join(f"| {name:{left}} | {text:{right}} |" for name, text in cells)


def _inert(text: str) -> str:
    """On one line, with nothing that a terminal or Markdown would act on."""
    shown = "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))
    return _MARKUP.sub(r"\\\g<0>", shown)
