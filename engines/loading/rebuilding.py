"""A conversion is checked as it is read. One that turns out damaged is built again on the spot."""

import logging
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from engines.errors import DamagedConversionError
from engines.files.progress import Report
from engines.loading.plan import Opener
from engines.types import Runner
from engines.weights.conversion import invalidate

logger = logging.getLogger("tokenmill")

T = TypeVar("T")


def rebuilding(prepare: Callable[[Report], Opener]) -> Callable[[Report], Opener]:
    """For a plan whose engine converts."""

    def prepare_soundly(report: Report) -> Opener:
        opener = _despite_damage(lambda: prepare(report), lambda: prepare(report))

        def open_anew(context: int) -> Runner:
            nonlocal opener
            opener = prepare(report)
            return opener(context)

        return lambda context: _despite_damage(lambda: opener(context), lambda: open_anew(context))

    return prepare_soundly


def _despite_damage(attempt: Callable[[], T], again: Callable[[], T]) -> T:
    rebuilt: set[Path] = set()  # A model's vision encoder has a conversion of its own.
    while True:
        try:
            return attempt()
        except DamagedConversionError as error:
            invalidate(error.folder)
            if error.folder in rebuilt:  # A failing disk must not keep us converting.
                raise
            logger.warning("The conversion in %s is damaged, and is built again", error.folder)
            traceback.clear_frames(error.__traceback__)  # They hold its weights and its files.
            rebuilt.add(error.folder)
            attempt = again
