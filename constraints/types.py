import copy
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from constraints.matcher import Matcher

Mask = NDArray[np.bool_]
"""One flag for each of the model's logits."""
Logits = NDArray[np.float32]


class Constraint(Protocol):
    """One reply's position in what it may say."""

    @property
    def done(self) -> bool:
        """Whether the text is complete and nothing may follow it."""

    @property
    def held(self) -> int:
        """How many of the last tokens may yet be taken back, and so must not be shown."""

    @property
    def grammar(self) -> "Matcher | None":
        """What narrows the next tokens, to look ahead with. Take back whatever you feed it."""

    def mask(self) -> Mask | None:
        """Which tokens may come next. None allows all."""

    def advance(self, token: int, logits: Logits | None = None) -> int:
        """Move past a token that the mask allowed. Returns how many of the last to take back.

        `logits` are those that it was drawn from. They show where the model had another idea.
        """

    def fork(self) -> Self:
        """An independent copy, at the same position."""


class Wrapper:
    """The base of a constraint that is built around another."""

    _inner: Constraint | None
    _has_ended = False
    """By the wrapper's own rules."""

    @property
    def _active(self) -> Constraint | None:
        """The inner one, once the reply has come to its part."""
        return self._inner

    @property
    def done(self) -> bool:
        return self._has_ended or bool(self._active and self._active.done)

    @property
    def held(self) -> int:
        return self._inner.held if self._inner else 0

    @property
    def grammar(self) -> "Matcher | None":
        return self._active.grammar if self._active else None

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._inner = self._inner and self._inner.fork()
        return twin
