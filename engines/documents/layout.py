"""A page's text in the order in which people read it, from the places where it is drawn.

A PDF has no lines or cells. In columns of prose, the order of drawing is nearly always right. In a
table or a form, only the places say what belongs together.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

_CELL_GAP = 1.2  # In heights of the text. A space is about a quarter of one.
_PROSE_WORDS, _PROSE_CHARACTERS, _PROSE_ROWS = 4, 24, 4
_WIDEST = 200  # In characters.


@dataclass(frozen=True)
class Run:
    """Text in one line, with no wide gap."""

    text: str
    left: float
    right: float
    middle: float
    """Upwards from the page's foot."""
    height: float
    name: str = ""
    """Of a form's field."""

    def is_level_with(self, other: "Run") -> bool:
        return abs(self.middle - other.middle) < 0.6 * max(min(self.height, other.height), 1)


def in_reading_order(words: Sequence[Run], added: Sequence[Run]) -> str | None:
    """None where the order of drawing is better. `added` are fields and notes."""
    if any(unicodedata.bidirectional(word.text[0]) in ("R", "AL") for word in words):
        return None
    rows = _rows([*_runs(words), *added])
    if not rows or sum(sum(map(_is_prose, row)) > 1 for row in rows) >= _PROSE_ROWS:
        return None
    margin = min(row[0].left for row in rows)
    letter = max(median((own.right - own.left) / len(own.text) for own in words or added), 1)
    return "\n".join(_spaced(row, margin, letter) for row in rows)


def _runs(words: Sequence[Run]) -> Iterator[Run]:
    group: list[Run] = []
    for word in words:
        if group and not _follows(word, group[-1]):
            yield _joined(group)
            group = []
        group.append(word)
    if group:
        yield _joined(group)


def _follows(word: Run, last: Run) -> bool:
    return word.is_level_with(last) and abs(word.left - last.right) < _CELL_GAP * last.height


def _joined(words: Sequence[Run]) -> Run:
    return replace(words[0], text=" ".join(word.text for word in words), right=words[-1].right)


def _rows(runs: Sequence[Run]) -> list[list[Run]]:
    rows: list[list[Run]] = []
    for run in sorted(runs, key=lambda own: -own.middle):
        if not (rows and run.is_level_with(rows[-1][0])):
            rows.append([])
        rows[-1].append(run)
    return [sorted(row, key=lambda own: own.left) for row in rows]


def _is_prose(run: Run) -> bool:
    words = max(
        run.text.count(" ") + 1, sum(unicodedata.east_asian_width(c) == "W" for c in run.text) // 2
    )
    return words >= _PROSE_WORDS and (len(run.text) >= _PROSE_CHARACTERS or not run.text.isascii())


def _spaced(row: Sequence[Run], margin: float, letter: float) -> str:
    """Each cell begins about where it does on the page, so that an empty one shows."""
    line = ""
    for run in row:
        column = min(round((run.left - margin) / letter), _WIDEST)
        line = (f"{line}  " if line else "").ljust(column) + run.text
    return line
