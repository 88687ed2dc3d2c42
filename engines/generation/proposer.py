"""A model that guesses another's tokens: a small one of its own, or a drafter on its states."""

from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

from engines.generation.sampling import Draw, Sampled
from engines.generation.scheduler import J, Job


class DraftQuery(NamedTuple):
    """For the token that follows a job's own and then the draft."""

    job: Job
    draft: Sequence[int]
    draw: Draw
    """With the noise of the later draw, the two models agree far more often than chance."""


Drafting: TypeAlias = Generator[DraftQuery, Sampled | None, None]
"""One job's, in a step."""


class Proposer(Protocol):
    @property
    def name(self) -> str:
        """Of the source of drafts that it is."""

    @property
    def longest(self) -> int: ...

    @property
    def may_skip(self) -> bool:
        """Otherwise a job asks for each token of its draft in turn, from the first."""

    def begin(self, slots: Mapping[J, int], *, is_alone: bool) -> Sequence[J]:
        """Before each step, with the decoding jobs. Returns those that may ask."""

    def cost(self, drafted: int, asks: int) -> float:
        """Of a call to `propose`, in steps of one token."""

    def propose(self, asks: Sequence[DraftQuery]) -> Sequence[Sampled]: ...

    def note_step(self, seconds: float) -> None:
        """What the large model takes for one token."""


@runtime_checkable
class DraftingRunner(Protocol):
    @property
    def drafter(self) -> Proposer | None: ...
