"""How far a load has come, for the terminal and for whoever asked."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from tqdm import tqdm

Stage = Literal["downloading", "converting", "loading"]

_LINE_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    stage: Stage
    file: str | None
    loaded: int
    total: int

    @property
    def percent(self) -> int:
        return min(100, 100 * self.loaded // self.total) if self.total else 100


Report = Callable[[Progress], object]


def unreported(_: Progress) -> None:
    pass


class Meter(tqdm):  # type: ignore[type-arg]
    """A bar in a terminal. Elsewhere it is a line now and then, and one at its end."""

    monitor_interval = 0  # Or each class of bar gets a thread that never ends.

    def __init__(
        self, label: str, total: int, initial: int = 0, *, unit: str = "B", is_hidden: bool = False
    ) -> None:
        is_watched = bool(sys.stderr and sys.stderr.isatty())
        self._writes_lines = not (is_watched or is_hidden)
        self._style: dict[str, Any] = {"unit": unit, "unit_scale": unit == "B", "initial": initial}
        self._label, self._total, self._began = label, total, time.monotonic()
        self._last_line = self._began
        hidden = is_hidden or not is_watched
        super().__init__(
            desc=label, total=total, disable=hidden, dynamic_ncols=True, miniters=1, **self._style
        )

    def update(self, n: float | None = 1) -> None:
        if not self.disable:
            super().update(n or 0)
            return
        self.n += n or 0
        if time.monotonic() - self._last_line >= _LINE_SECONDS and self.n < self._total:
            self._write_line()

    def close(self) -> None:
        self._write_line()
        self._writes_lines = False
        super().close()

    def _write_line(self) -> None:
        self._last_line = time.monotonic()
        if self._writes_lines and sys.stderr:
            seconds = self._last_line - self._began
            line = self.format_meter(self.n, self._total, seconds, 0, self._label, **self._style)
            print(line, file=sys.stderr, flush=True)


def reporting_bar(stage: Stage, file: str, label: str, report: Report) -> type["tqdm[Any]"]:
    """A class of progress bar that also reports each new percent."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled

    class Bar(Meter):
        def __init__(self, *, total: int, initial: int = 0, **_: object) -> None:
            super().__init__(label, total, initial, is_hidden=are_progress_bars_disabled())
            self._progress = Progress(stage, file, initial, total)
            report(self._progress)

        def update(self, n: float | None = 1) -> None:
            super().update(n or 0)
            before = self._progress
            self._progress = replace(before, loaded=min(before.loaded + int(n or 0), before.total))
            if self._progress.percent != before.percent:
                report(self._progress)

    return Bar
