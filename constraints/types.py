from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray


class ConstraintError(Exception):
    """A constraint cannot be enforced, from the start or any further."""


class Constraint(Protocol):
    """One reply's position in a grammar."""

    @property
    def done(self) -> bool:
        """Whether the text is complete and nothing may follow it."""

    def mask(self) -> NDArray[np.bool_]:
        """Which tokens may come next: one flag for each of the model's logits."""

    def advance(self, token: int) -> None:
        """Move past a token that the mask allowed."""

    def fork(self) -> Self:
        """An independent copy, at the same position."""
