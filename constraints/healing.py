"""Token healing: a prompt's last tokens are taken off, and the reply must begin with their text."""

import copy
from collections.abc import Sequence, Set
from typing import Self

from constraints.pieces import Pieces
from constraints.types import Logits, Mask


def loose_end(ids: Sequence[int], pieces: Pieces, controls: Set[int]) -> int:
    """The most of the last tokens that, together, are only the start of another."""
    text, loose = b"", 0
    for count, id_ in enumerate(reversed(ids), 1):
        if id_ >= pieces.size or id_ in controls:
            break
        if len(text := pieces.bytes[id_] + text) >= pieces.tokenizer.longest_token:
            break
        longer = (other for other in pieces.starting_with(text) if pieces.bytes[other] != text)
        if any(other not in controls for other in longer):
            loose = count
    return loose


class Healing:
    """Allows what spells `text`, or goes on past its end. After that it allows anything."""

    done, held, grammar = False, 0, None

    def __init__(self, text: bytes, pieces: Pieces, controls: Set[int]) -> None:
        self._rest, self._pieces, self._controls = text, pieces, controls

    def mask(self) -> Mask | None:
        if not self._rest:
            return None
        fitting = {*self._pieces.starting_with(self._rest), *self._pieces.starts_of(self._rest)}
        return self._pieces.only(fitting - self._controls)

    def advance(self, token: int, logits: Logits | None = None) -> int:
        self._rest = self._rest[len(self._pieces.bytes[token]) :]
        return 0

    def fork(self) -> Self:
        return copy.copy(self)
