from typing import Self

from constraints.matcher import Matcher
from constraints.types import Constraint, Logits, Mask


class BesideCalls:
    """Constrained content that never starts as a call does, since it would be read as one."""

    def __init__(self, content: Constraint, no_call: Matcher) -> None:
        self._content = content
        self._no_call = no_call

    @property
    def done(self) -> bool:
        return self._content.done

    @property
    def held(self) -> int:
        return self._content.held

    @property
    def grammar(self) -> Matcher | None:
        return self._content.grammar

    def mask(self) -> Mask | None:
        mask = self._content.mask()
        return self._no_call.mask() & (True if mask is None else mask)

    def advance(self, token: int, logits: Logits | None = None) -> int:
        if not (count := self._content.advance(token, logits)):
            self._no_call.advance(token)
        elif count > 1:
            self._no_call.take_back(count - 1)
        return count

    def fork(self) -> Self:
        return type(self)(self._content.fork(), self._no_call.fork())
