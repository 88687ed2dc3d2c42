"""Reads tables as people save them: CSV, TSV and JSON records."""

import codecs
import csv
import json
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from engines.names import did_you_mean
from server.batch.records import json_records
from server.config.problems import ConfigError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # For a table of one column, whose commas nobody quotes.
_HEADER_WITHIN = 50
_NO_TABLES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b", b"%PDF-")
_MOST_COLUMNS = 16_384
_LONGEST_CELL = 2**30


@dataclass(frozen=True)
class Hints:
    """What the user has said of a file."""

    separator: str | None = None
    encoding: str | None = None
    header_line: int | None = None


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[Any, Any]
    """By the keys of its table's columns."""


class Table(ABC):
    columns: dict[Any, str]
    """Each one's name. Its key is its place in a CSV file, where names may repeat."""
    separator: str | None = None
    is_json = False
    has_mark = False
    """Whether a spreadsheet needs a byte order mark to read its like."""
    skipped_lines = 0
    """Those with text above its header."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Without the empty ones."""

    def keys_of(self, name: str) -> list[Any]:
        """A row's cell is the first of these that it has."""
        if len(found := _matches(name, self.columns)) > 1:
            raise ConfigError(f"{self.path} has {len(found)} columns named {name!r}. Rename some.")
        if not found:
            raise _no_column(self.path, name, list(self.columns.values()))
        alike = (key for key, own in self.columns.items() if _folded(own) == _folded(name))
        return [*found, *alike] if self.is_json else found


def open_table(path: Path, wanted: Sequence[str], hints: Hints) -> Table:
    """Its header is the row that has the `wanted` columns."""
    with path.open("rb") as file:
        head = file.read(2**12)
    if head.startswith(_NO_TABLES):
        raise ConfigError(f"{path} is no text. Save or export the table as 'CSV UTF-8'.")
    is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b'{"', b"[{"))
    if not (is_json or path.suffix.lower() in JSON_SUFFIXES):
        return _Delimited(path, wanted, hints, has_mark=head.startswith(codecs.BOM_UTF8))
    if hints != Hints():
        raise ConfigError("--separator, --encoding and --header-line are for CSV. Remove them.")
    return _Records(path)


def _matches(name: str, columns: dict[Any, str]) -> list[Any]:
    """As it is spelled; or else in any case and spacing."""
    exact = [key for key, own in columns.items() if own == name]
    return exact or [key for key, own in columns.items() if _folded(own) == _folded(name)]


def _number(text: str) -> float | str:
    """JSON has no infinity to write it back as."""
    return number if math.isfinite(number := float(text)) else text


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _no_column(path: Path, name: str, names: Sequence[str]) -> ConfigError:
    listed = ", ".join(repr(own[:40]) for own in names[:20]) + ", ..." * (len(names) > 20)
    hint = did_you_mean(name, names) or " For braces that name no column, write {{ and }}."
    return ConfigError(f"{path} has no column {name!r}. It has {listed or 'none'}.{hint}")


class _Records(Table):
    is_json = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.columns = {}
        for row in self.rows():
            self.columns |= {key: key for key in row.cells}
            if len(self.columns) > _MOST_COLUMNS:
                raise ConfigError(f"{path} has over {_MOST_COLUMNS} different keys. Nest some.")

    def rows(self) -> Iterator[Row]:
        for number, text in json_records(self.path):
            try:
                record = json.loads(text.decode(), parse_float=_number) if text else {}
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                problem = f"Line {number} of {self.path} is no JSON object in UTF-8."
                raise ConfigError(f"{problem} Put a whole one on each line, or all in one array.")
            if record:
                yield Row(number, record)


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_line: int = 0
    """Where the header begins."""
    names: Sequence[str] = ()
    is_spaced: bool = False
    """Whether a space follows each separator."""
    has_quotes: bool = True

    @property
    def is_padded(self) -> bool:
        """As a spreadsheet saves a title."""
        return len(self.names) > 1 and sum(bool(name.strip()) for name in self.names) == 1


class _Delimited(Table):
    def __init__(self, path: Path, wanted: Sequence[str], hints: Hints, *, has_mark: bool) -> None:
        super().__init__(path)
        csv.field_size_limit(_LONGEST_CELL)
        self._encoding, self.has_mark = hints.encoding, has_mark or bool(hints.encoding)
        self._layout = self._checked(self._find_header(wanted, hints))
        self.columns = dict(enumerate(self._layout.names))
        self.separator = self._layout.separator if self._layout.names[1:] else None
        above = self._top(self._layout.separator)
        self.skipped_lines = sum(line < self._layout.header_line for line, _ in above)

    def rows(self) -> Iterator[Row]:
        return self._rows(self._layout)

    def _rows(self, layout: _Layout) -> Iterator[Row]:
        width, records = len(layout.names), self._records(layout, is_strict=True)
        next(records)
        for line, cells in records:
            if any(cell.strip() for cell in cells[width:]):
                raise ConfigError(
                    f"Line {line} of {self.path} has {len(cells)} cells, and its header {width}. "
                    f'Put any cell that has a {layout.separator!r} in "quotes", or name the column.'
                )
            yield Row(line, dict(enumerate(cells[:width])))

    def _checked(self, layout: _Layout) -> _Layout:
        """All of it is read. In a database's TSV and in a plain list, a quote is just a quote."""
        plain = replace(layout, has_quotes=False)
        try:
            count = sum(1 for _ in self._rows(layout))
        except _QuoteError:
            if layout.separator in ("\t", _NO_SEPARATOR) and self._full_rows(plain):
                return plain
            raise
        # Two stray quotes pair up, and make one cell of the rows between them.
        return plain if layout.separator == "\t" and self._full_rows(plain) > count else layout

    def _full_rows(self, layout: _Layout) -> int:
        """0 unless every row has a cell for each column."""
        widths = Counter(len(cells) for _, cells in self._records(layout, is_strict=True))
        return widths.total() - 1 if len(widths) == 1 else 0

    def _find_header(self, wanted: Sequence[str], hints: Hints) -> _Layout:
        separators = hints.separator or _SEPARATORS
        rows = [
            _Layout(separator, line, cells)
            for separator in separators
            for line, cells in self._top(separator)
            if hints.header_line in (None, line)
        ]
        lacking = [
            [name for name in wanted if not _matches(name, dict(enumerate(row.names)))]
            for row in rows
        ]
        if all(lacking):
            if not rows:
                raise ConfigError(f"{self.path} has no header. Name its columns in a first row.")
            row, names = min(
                zip(rows, lacking, strict=True),
                key=lambda r: (len(r[1]), not r[0].names[1:], r[0].header_line),
            )
            raise _no_column(self.path, names[0], row.names)
        fitting = [row for row, names in zip(rows, lacking, strict=True) if not names]
        if any(row.names[1:] and not row.is_padded for row in fitting):
            fitting = [row for row in fitting if not row.is_padded]
        first, *others = sorted(fitting, key=lambda row: (row.header_line, not row.names[1:]))
        for other in (other for other in others if other.names[1:]):
            if not first.names[1:]:
                raise ConfigError(
                    f"The header of {self.path} could be line {first.header_line} or line "
                    f"{other.header_line}. Say which with --header-line."
                )
            if other.header_line == first.header_line:
                raise ConfigError(
                    f"The columns of {self.path} could be parted by {first.separator!r} or by "
                    f"{other.separator!r}. Say which with --separator."
                )
        if not first.names[1:]:
            return replace(first, separator=hints.separator or _NO_SEPARATOR)
        is_spaced = all(name.startswith(" ") for name in first.names[1:])
        spaced = replace(first, is_spaced=is_spaced)
        return replace(spaced, names=next(self._records(spaced, is_strict=False))[1])

    def _top(self, separator: str) -> list[tuple[int, list[str]]]:
        with closing(self._records(_Layout(separator), is_strict=False)) as records:
            return list(islice(records, _HEADER_WITHIN))

    def _records(self, layout: _Layout, *, is_strict: bool) -> Generator[tuple[int, list[str]]]:
        """From the header on, each with its first line, and none that is empty."""
        line = start = max(1, layout.header_line)
        try:
            with self.path.open(encoding=self._encoding or "utf-8-sig", newline="") as file:
                reader = csv.reader(
                    islice(file, start - 1, None),
                    delimiter=layout.separator,
                    skipinitialspace=layout.is_spaced,
                    quoting=csv.QUOTE_MINIMAL if layout.has_quotes else csv.QUOTE_NONE,
                    strict=is_strict,
                )
                for cells in reader:
                    if "\0" in "".join(cells):
                        raise UnicodeError
                    if any(cell.strip() for cell in cells):
                        yield line, cells
                    line = start + reader.line_num
        except UnicodeError as error:
            raise ConfigError(
                f"{self.path} is not text in {self._encoding or 'UTF-8'}. Save it as 'CSV UTF-8', "
                "or give --encoding, such as cp1252 for Excel's plain CSV, or utf-16."
            ) from error
        except csv.Error as error:
            raise _QuoteError(
                f"In the row at line {line} of {self.path}, a cell's quotes do not pair up. Put "
                'the whole cell in "quotes", and double each quote inside it.'
            ) from error


class _QuoteError(ConfigError):
    pass
