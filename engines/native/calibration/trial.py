"""Runs each stage with the careful arithmetic, and then finds the cheapest that comes near it.

What it found is kept beside the conversion, and told in the log.
"""

import json
import logging
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np

from engines.generation.sampling import log_softmax
from engines.native.calibration.sample import NoiseLimits, Sample
from engines.native.ops.head import Head
from engines.native.precision import CAREFUL, FAST, Precision
from engines.native.program import PlacedStage, Stages
from engines.native.resources import LOGITS, Step
from engines.native.targets.target import Target
from engines.native.tensors import Floats
from engines.options import ModelSpec
from engines.system.files import rename

# The stages' noise adds up, and a model's KL divergence comes to about half of the sum. So they
# share a budget. A deep model's get more: even where nothing is amiss, some would pass their share.
_NOISE_OF_ALL, _MOST_SHARES = 0.012, 48
_KL_OF_HEAD, _COMPARED_LOGITS = 0.002, 32
CHEAPEST_FIRST = (FAST, Precision(1, "fp16"), Precision(2, "q8"), CAREFUL)

logger = logging.getLogger("tokenmill.trial")

_VERSION = 1
"""Of the trial's limits, and of the file."""
_UNSAVED: dict[Path, list[Precision]] = {}


class Trial:
    def __init__(self, sample: Sample) -> None:
        share = _NOISE_OF_ALL / min(len(sample.program.stages), _MOST_SHARES)
        self._sample, self._limits = sample, sample.limits or NoiseLimits(share, share)
        self.verdicts: list[Precision] = []
        self._sharing = sample.program.sharing_pages()

    def choices(self) -> list[Precision]:
        """For the next stage, the cheapest first. The last is the most careful."""
        resources = self._sample.program.stages[len(self.verdicts)].stage.resources
        if not resources.pages:
            return [FAST, Precision(2, FAST.cache)] if resources.inputs else [FAST]
        # Keys are balanced and tried with their own layer's queries. Another's may be far larger.
        is_shared = len(self.verdicts) in self._sharing
        return [own for own in CHEAPEST_FIRST if own.cache == CAREFUL.cache or not is_shared]

    def judge(self) -> None:
        """Takes the sample through the next stage, whose weights it has."""
        sample, number, (step, *others) = self._sample, len(self.verdicts), self._sample.steps
        *cheaper, verdict = self.choices()
        if cheaper:
            with sample.tried(placed := sample.placed(number, verdict), step):
                careful = _results(placed, step)
        undo, with_fast = sample.bookmark(step), math.inf
        for choice in cheaper:
            sample.run(placed := sample.placed(number, choice), step)
            loss = self._loss(placed, careful, _results(placed, step))
            # A larger cache is the cure only where the cache is most of the cause.
            if loss <= (min(1, with_fast / 2) if choice.terms == FAST.terms else 1):
                verdict = choice
                break
            with_fast = loss if choice == FAST else with_fast
            undo()
        else:  # Later stages may read the pages of the last run.
            sample.run(placed := sample.placed(number, verdict), step)
        self.verdicts.append(verdict)
        for other in others if len(self.verdicts) < len(sample.program.stages) else ():
            sample.run(placed, other)

    def _loss(self, placed: PlacedStage, careful: list[Floats], ours: list[Floats]) -> float:
        """As a multiple of what it may be."""
        if isinstance(placed.stage.operation, Head):
            divergences = (np.exp(careful[0]) * (careful[0] - ours[0])).sum(axis=1)
            return float(divergences.mean() / _KL_OF_HEAD)
        resources = placed.stage.resources
        has_bytes = resources.pages and resources.precision.cache == "q8"
        bound = self._limits.with_8_bit_cache if has_bytes else self._limits.stage
        return float(np.max([*map(_noise, careful, ours)]) / bound)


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
