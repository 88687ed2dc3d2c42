from collections.abc import Sequence
from typing import Self

import numpy as np

from constraints.matcher import Matcher
from constraints.types import Constraint, Logits, Mask


class Either:
    """A reply that keeps to any one of several constraints. Its first tokens decide which."""

    def __init__(self, options: Sequence[Constraint]) -> None:
        self._options = list(options)

    @property
    def done(self) -> bool:
        return all(option.done for option in self._options)

    @property
    def held(self) -> int:
        return max(option.held for option in self._options)

    @property
    def grammar(self) -> Matcher | None:
        return self._options[0].grammar if len(self._options) == 1 else None

    def mask(self) -> Mask | None:
        masks = [option.mask() for option in self._options]
        known = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(known) if len(known) == len(masks) else None

    def advance(self, token: int, logits: Logits | None = None) -> int:
        if len(self._options) > 1:
            self._options = [o for o in self._options if (m := o.mask()) is None or m[token]]
        for option in self._options:
            if count := option.advance(token, logits):
                self._options = [option]
                return count
        return 0

    def fork(self) -> Self:
        return type(self)([option.fork() for option in self._options])
