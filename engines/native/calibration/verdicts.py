"""What a trial found: kept beside the conversion, and told in the log."""

import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from engines.native.calibration.trial import CHEAPEST_FIRST
from engines.native.precision import FAST, Precision
from engines.native.program import PlacedStage, Stages
from engines.native.targets.target import Target
from engines.options import ModelSpec
from engines.system.files import rename

logger = logging.getLogger("tokenmill.trial")

_VERSION = 1
"""Of the trial's limits, and of the file."""
_UNSAVED: dict[Path, list[Precision]] = {}


def _file(folder: Path, target: Target) -> Path:
    """Targets differ in their rounding, and machines may share a conversion."""
    return folder / f"trial-{_VERSION}-{re.sub('[^a-z0-9]+', '-', target.name.lower())}.json"


def save_verdicts(folder: Path, target: Target, verdicts: Sequence[Precision]) -> None:
    """In a read-only folder, they last as long as the process."""
    file = _file(folder, target)
    try:
        (partial := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps(verdicts), "utf-8")
        rename(partial, file)
    except OSError:
        _UNSAVED[file] = [*verdicts]


def saved_verdicts(folder: Path, target: Target) -> list[Precision]:
    """Empty if there are none, or they are damaged."""
    file, known = _file(folder, target), {json.dumps(own): own for own in CHEAPEST_FIRST}
    with suppress(OSError, ValueError, LookupError, TypeError):
        return _UNSAVED.get(file) or [known[json.dumps(v)] for v in json.loads(file.read_bytes())]
    return []


def announce(spec: ModelSpec, program: Stages, verdicts: Sequence[Precision]) -> None:
    tried, sharing = [*zip(program.stages, verdicts, strict=True)], program.sharing_pages()
    findings = [
        (
            [p for n, (p, own) in enumerate(tried) if own.cache != FAST.cache and n not in sharing],
            "keys and values",
            "they stay in fp16 there",
            spec.kv_cache_dtype == "q8"
            or (spec.kv_cache_dtype, spec.arithmetic) == ("auto", "fast"),
        ),
        (
            [placed for placed, own in tried if own.terms != FAST.terms],
            "inputs",
            "they get the careful arithmetic there, which is slower",
            spec.arithmetic == "fast",
        ),
    ]
    for stages, what, cure, is_overruled in (own for own in findings if own[0]):
        found = f"{spec.name}: in a trial, 8-bit {what} lost too much in {_places(stages)}"
        if is_overruled:
            logger.warning("%s. Leave arithmetic and kv_cache_dtype at auto to mend that", found)
        else:
            logger.info("%s, so %s", found, cure)


def _places(stages: Sequence[PlacedStage]) -> str:
    layers = sorted({placed.layer for placed in stages if placed.prefix})
    runs = ([n for _, n in run] for _, run in groupby(enumerate(layers), lambda at: at[1] - at[0]))
    listed = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    names = [f"layer{'s' * (len(layers) > 1)} {listed}"] * bool(layers)
    others = (type(placed.stage.operation).__name__ for placed in stages if not placed.prefix)
    return " and ".join([*names, *(f"the {name.lower()}" for name in dict.fromkeys(others))])
