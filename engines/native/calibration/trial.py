"""Runs each stage with the careful arithmetic, and then finds the cheapest that comes near it."""

import math

import numpy as np

from engines.generation.sampling import log_softmax
from engines.native.calibration.sample import NoiseLimits, Sample
from engines.native.ops.head import Head
from engines.native.precision import CAREFUL, FAST, Precision
from engines.native.program import PlacedStage
from engines.native.resources import LOGITS, Step
from engines.native.tensors import Floats

# The stages' noise adds up, and a model's KL divergence comes to about half of the sum. So they
# share a budget. A deep model's get more: even where nothing is amiss, some would pass their share.
_NOISE_OF_ALL, _MOST_SHARES = 0.012, 48
_KL_OF_HEAD, _COMPARED_LOGITS = 0.002, 32
CHEAPEST_FIRST = (FAST, Precision(1, "fp16"), Precision(2, "q8"), CAREFUL)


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
