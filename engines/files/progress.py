"""How far a load has come, for the terminal and for whoever asked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from tqdm import tqdm

Stage = Literal["downloading", "converting", "loading"]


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


def reporting_bar(stage: Stage, file: str, label: str, report: Report) -> type["tqdm[Any]"]:
    """A class of progress bar that also reports each new percent."""
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *, total: int, initial: int = 0, **_: object) -> None:
            super().__init__(
                desc=label,
                total=total,
                initial=initial,
                unit="B",
                unit_scale=True,
                disable=are_progress_bars_disabled(),
            )
            self._progress = Progress(stage, file, initial, total)
            report(self._progress)

        def update(self, n: float | None = 1) -> None:
            super().update(n or 0)
            before = self._progress
            self._progress = replace(before, loaded=min(before.loaded + int(n or 0), before.total))
            if self._progress.percent != before.percent:
                report(self._progress)

    return Bar
