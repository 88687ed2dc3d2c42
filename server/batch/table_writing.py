"""Writes a table, whole or not at all. No text that we add can become a spreadsheet's formula."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from engines.system.files import rename
from server.batch.records import as_record
from server.batch.tables import JSON_SUFFIXES, Row, Table
from server.config.problems import ConfigError
from server.core.validation import Json, as_text

_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
# A program that expects another separator begins a cell after any of them, quotes or not. There,
# a plain number stays, and so does a list's item that calls nothing.
_FORMULA = re.compile(
    r"""\A(?=[\s"\0]*[-=+@\uff0d\uff1d\uff0b\uff20])|(?<=[,;\t\r\n])(?="*+[-=+@])"""
    r"""(?![-+][\d.]++(?:[,;\]\r\n]|\Z)|[-+][- ](?:[^\r\n,;|!(]|(?<= )\()*+(?![|!(]))"""
)
_NUMBER = re.compile(r"[-+]\d+([.,]\d+)?")


def check_target(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise ConfigError(f"Name the results' file .csv, .tsv, .jsonl or .json, and not {path}.")


def write_table(
    path: Path, table: Table, added: Sequence[str], rows: Iterable[tuple[Row, Json]]
) -> int:
    """Each row comes with its `added` cells. Returns how many were kept from being formulas."""
    partial, is_json = path.with_name(f"{path.name}.partial"), path.suffix.lower() in JSON_SUFFIXES
    encoding, guarded = "utf-8-sig" if table.has_mark and not is_json else "utf-8", 0
    try:
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            if is_json:
                _write_records(file, table, added, rows, is_array=path.suffix.lower() == ".json")
            else:
                guarded = _write_cells(file, _separator(path, table), table, added, rows)
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    return guarded


def free_name(name: str, taken: Iterable[str]) -> str:
    known = {own.strip().casefold() for own in taken}
    names = (name, *(f"{name}_{number}" for number in range(2, len(known) + 3)))
    return next(own for own in names if own.strip().casefold() not in known)


def _separator(path: Path, table: Table) -> str:
    if path.suffix.lower() == table.path.suffix.lower() and table.separator:
        return table.separator
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _write_records(
    file: TextIO,
    table: Table,
    added: Sequence[str],
    rows: Iterable[tuple[Row, Json]],
    *,
    is_array: bool,
) -> None:
    names, taken, seen = dict(table.columns), [*table.columns.values(), *added], set[str]()
    for key, name in table.columns.items():
        if name in seen:
            names[key] = free_name(name, taken)
            taken.append(names[key])
        seen.add(name)
    file.write("[\n" * is_array)
    for number, (row, new) in enumerate(rows):
        record = {names[key]: cell for key, cell in row.cells.items()} | new
        text = as_record(record)
        file.write(",\n" * bool(number) + text if is_array else f"{text}\n")
    file.write("\n]\n" * is_array)


def _write_cells(
    file: TextIO,
    separator: str,
    table: Table,
    added: Sequence[str],
    rows: Iterable[tuple[Row, Json]],
) -> int:
    guarded = 0

    def inert(value: Any) -> str:
        nonlocal guarded
        text = "" if value is None else as_text(value)
        if isinstance(value, int | float) or _NUMBER.fullmatch(text):
            return text
        text, count = _FORMULA.subn("'", text)
        guarded += bool(count)
        return text

    # The cells of a CSV file stay as they were, and so do the formulas among them.
    own = inert if table.is_json else str
    writer = csv.writer(file, delimiter=separator)
    writer.writerow([*map(own, table.columns.values()), *map(inert, added)])
    for row, new in rows:
        given = (own(row.cells.get(key, "")) for key in table.columns)
        writer.writerow([*given, *(inert(new[name]) for name in added)])
    return guarded
