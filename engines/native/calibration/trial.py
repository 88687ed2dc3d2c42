"""Runs each stage with the careful arithmetic, and then finds the cheapest that comes near it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from engines.generation.sampling import log_softmax
from engines.native.calibration.sample import Bounds, Sample
from engines.native.ops.head import Head
from engines.native.precision import CAREFUL, FAST, Precision
from engines.native.program import PlacedStage
from engines.native.resources import LOGITS, Step
from engines.native.targets.target import Target
from engines.native.tensors import Floats

_VERSION = 1
"""Of the bounds, and of the file."""
# The stages' noise adds up, and a model's KL divergence comes to about half of the sum. So they
# share a budget. A deep model's get more: even where nothing is amiss, some would pass their share.
_NOISE_OF_ALL, _MOST_SHARES = 0.012, 48
_KL_OF_HEAD, _COMPARED_LOGITS = 0.002, 32
_CHEAPEST_FIRST = (FAST, Precision(1, "fp16"), Precision(2, "q8"), CAREFUL)
_UNSAVED: dict[Path, list[Precision]] = {}


class Trial:
    def __init__(self, sample: Sample) -> None:
        share = _NOISE_OF_ALL / min(len(sample.program.stages), _MOST_SHARES)
        self._sample, self._bounds = sample, sample.bounds or Bounds(share, share)
        self.verdicts: list[Precision] = []
        self._caches: dict[int | None, str] = {}
        """By window, that of the last layer that keeps its own."""

    def choices(self) -> list[Precision]:
        """For the next stage, the cheapest first. The last is the most careful."""
        resources = self._sample.program.stages[len(self.verdicts)].stage.resources
        if not (pages := resources.pages):
            return [FAST, Precision(2, FAST.cache)] if resources.inputs else [FAST]
        lent = self._caches[pages.window] if pages.is_borrowed else None
        return [choice for choice in _CHEAPEST_FIRST if lent in (None, choice.cache)]

    def judge(self) -> None:
        """Takes the sample through the next stage, whose weights it has."""
        sample, number, (step, *others) = self._sample, len(self.verdicts), self._sample.steps
        *cheaper, verdict = self.choices()
        if cheaper:
            with sample.tried(placed := sample.placed(number, verdict), step):
                careful = _results(placed, step)
        undo = sample.bookmark(step)
        for choice in cheaper:
            sample.run(placed := sample.placed(number, choice), step)
            if self._is_near(placed, careful, _results(placed, step)):
                verdict = choice
                break
            undo()
        else:  # Later stages may read the pages of the last run.
            sample.run(placed := sample.placed(number, verdict), step)
        self.verdicts.append(verdict)
        if pages := placed.stage.resources.pages:
            self._caches[pages.window] = verdict.cache
        for other in others if len(self.verdicts) < len(sample.program.stages) else ():
            sample.run(placed, other)

    def _is_near(self, placed: PlacedStage, careful: list[Floats], ours: list[Floats]) -> bool:
        if isinstance(placed.stage.operation, Head):
            divergences = (np.exp(careful[0]) * (careful[0] - ours[0])).sum(axis=1)
            return bool(divergences.mean() <= _KL_OF_HEAD)
        resources = placed.stage.resources
        has_bytes = resources.pages and resources.precision.cache == "q8"
        bound = self._bounds.with_8_bit_cache if has_bytes else self._bounds.stage
        return all(noise <= bound for noise in map(_noise, careful, ours))


def _results(placed: PlacedStage, step: Step) -> list[Floats]:
    if isinstance(placed.stage.operation, Head):
        logits = step.rows[LOGITS][:, : placed.stage.description.vocab_size]
        return [log_softmax(logits[:: -(-len(logits) // _COMPARED_LOGITS)])]
    return [rows.copy() for rows in step.carried]


def _noise(careful: Floats, ours: Floats) -> float:
    """Each token and each channel counts alike. A huge one would hide what the others lose."""
    if np.array_equal(careful, ours):
        return 0
    squares = np.square(careful)
    channels = (squares / squares.mean(axis=1, keepdims=True).clip(1e-30)).mean(axis=0)
    weights = 1 / (channels + np.median(channels) / 10).clip(1e-30)
    errors, sizes = (np.einsum("ij,j->i", own, weights) for own in ((ours - careful) ** 2, squares))
    return float((errors / sizes.clip(1e-30)).mean())


def _file(folder: Path, target: Target) -> Path:
    """Targets differ in their rounding, and machines may share a conversion."""
    return folder / f"trial-{_VERSION}-{re.sub('[^a-z0-9]+', '-', target.name.lower())}.json"


def save_verdicts(folder: Path, target: Target, verdicts: Sequence[Precision]) -> None:
    """In a read-only folder, they last as long as the process."""
    try:
        _file(folder, target).write_text(json.dumps(verdicts), "utf-8")
    except OSError:
        _UNSAVED[_file(folder, target)] = [*verdicts]


def saved_verdicts(folder: Path, target: Target) -> list[Precision]:
    """Empty if there are none, or they are damaged."""
    file, known = _file(folder, target), {json.dumps(own): own for own in _CHEAPEST_FIRST}
    with suppress(OSError, ValueError, LookupError, TypeError):
        return _UNSAVED.get(file) or [known[json.dumps(v)] for v in json.loads(file.read_bytes())]
    return []
