"""Makes each step's drafts, asks a model for all replies at once, and counts what was kept."""

import logging
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from engines.generation.guesses import History, Source
from engines.generation.pace import DraftCost
from engines.generation.proposer import Drafting, DraftQuery, Proposer
from engines.generation.sampling import Sampled
from engines.generation.scheduler import Job
from engines.generation.speculator import ProposerLimits

logger = logging.getLogger("tokenmill")

_ALWAYS = ("constraint", "prediction", "text", "history")


class DraftingJob(Job, ABC):
    @abstractmethod
    def drafting(self, least_chance: float, limits: ProposerLimits | None) -> Drafting:
        """It ends with `draft` set."""


J = TypeVar("J", bound=DraftingJob)


class Tally(NamedTuple):
    source: str
    drafted: int
    accepted: int


class Drafts:
    def __init__(self, token_cost: float, proposer: Proposer | None) -> None:
        self.histories = defaultdict[str, History](History)
        """By owner. Each has a room of its own, so that none can crowd another out."""
        self._cost, self._proposer = DraftCost(token_cost), proposer
        self._name = proposer.name if proposer else ""
        self._drafted, self._accepted = Counter[str](), Counter[str]()

    @property
    def has_model(self) -> bool:
        return self._proposer is not None

    @property
    def tallies(self) -> list[Tally]:
        """Any thread may ask."""
        sources = [*_ALWAYS, *filter(None, [self._name])]
        return [Tally(own, self._drafted[own], self._accepted[own]) for own in sources]

    def count(self, checked: Sequence[Source], accepted: int) -> list[str]:
        """Of one reply's step. Returns the sources by name."""
        names = [self._name if source == "proposer" else source for source in checked]
        for place, name in enumerate(names):
            self._drafted[name] += 1
            self._accepted[name] += place < accepted
        return names

    def note_step(self, drafted: int, seconds: float) -> None:
        """Of a step with one reply and nothing else."""
        plain = self._cost.record(drafted, seconds)
        if self._proposer:
            self._proposer.note_step(plain)

    def make(self, slots: Mapping[J, int], *, is_alone: bool) -> list[tuple[J, Exception]]:
        """For the decoding replies. Returns those that failed."""
        least, proposer = self._cost.least_chance(len(slots)), self._proposer
        served = proposer.begin(slots, is_alone=is_alone) if proposer else ()
        sharing = len(served)

        def cost(drafted: int) -> float:
            """One reply's share of it, over its share of the step."""
            assert proposer
            return proposer.cost(drafted, sharing) / sharing / self._cost.share(len(slots))

        limits = ProposerLimits(cost, proposer.longest, proposer.may_skip) if proposer else None
        drafting = {job: job.drafting(least, limits if job in served else None) for job in slots}
        answers: dict[J, Sampled | None] = dict.fromkeys(slots)
        failed = []
        while answers:
            asks: dict[J, DraftQuery] = {}
            for job, answer in answers.items():
                try:
                    asks[job] = drafting[job].send(answer)
                except StopIteration:
                    pass
                except Exception as error:
                    failed.append((job, error))
            sharing = len(asks)
            answers = dict(zip(asks, self._propose([*asks.values()]), strict=True))
        return failed

    def _propose(self, asks: Sequence[DraftQuery]) -> Sequence[Sampled | None]:
        """A failure costs no reply anything but time."""
        try:
            if asks and self._proposer:
                return self._proposer.propose(asks)
        except (MemoryError, OSError):
            pass  # If that lasts, the step will say so.
        except Exception:
            logger.exception("A draft model failed, and rests until its model is loaded again")
            self._proposer = None
        return [None] * len(asks)
