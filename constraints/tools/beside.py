import copy
from collections.abc import Sequence
from typing import Self

from constraints.matcher import Matcher
from constraints.pieces import Pieces
from constraints.types import Constraint, Logits, Mask


class BesideCalls:
    """Constrained content that never starts as a call does, since it would be read as one."""

    def __init__(self, content: Constraint, openers: Sequence[bytes], pieces: Pieces) -> None:
        self._content = content
        self._openers = openers
        self._pieces = pieces
        self._written: list[bytes] = []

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
        mask, start = self._content.mask(), b"".join(self._written).lstrip()
        for opener in self._openers:
            if mask is not None and opener.startswith(start):
                opening = self._pieces.starting_with(opener[len(start) :], after_spaces=not start)
                mask = mask & ~self._pieces.only(opening)
        return mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        self._written.append(self._pieces.bytes[token])
        count = self._content.advance(token, logits)
        del self._written[len(self._written) - count :]
        return count

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._content, twin._written = self._content.fork(), self._written.copy()
        return twin
