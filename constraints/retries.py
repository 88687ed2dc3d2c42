"""Where a reply goes back to after a failure, and what it may not write there again.

A choice is remembered as text and not as a token, or the model would only spell it another way.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from constraints.errors import RetriesExhaustedError
from constraints.form import Reading
from constraints.json_text import Closed, JsonText, levels
from constraints.pieces import Pieces
from constraints.schema.check import Fault
from constraints.types import Logits, Mask

RETRIES = 64
"""For each held value."""
_DISCARDED_TOKENS = 4096
_TRIES_BEFORE_WIDENING = 4


@dataclass
class Taken:
    token: int
    before: Reading
    doubt: float = 0
    """How much of the probability went to other choices."""

    @property
    def offset(self) -> int:
        """In the JSON text."""
        return len(self.before.json.text) if self.before.json else 0

    @property
    def skips_spaces(self) -> bool:
        return not (self.before.json and self.before.json.in_string)


class _Ban(NamedTuple):
    position: int
    text: bytes
    skips_spaces: bool


class Retries:
    """For one held value."""

    def __init__(self, pieces: Pieces) -> None:
        self.taken: list[Taken] = []
        self.count = 0
        self._pieces = pieces
        self._bans: list[_Ban] = []
        self._discarded = 0
        self._fault: Fault | None = None
        self._streak = 0

    def note(self, taken: Taken, logits: Logits | None) -> None:
        text, spaces = self._choice(taken), taken.skips_spaces
        if text and logits is not None:
            weights = np.exp(logits - logits.max())
            total = weights.sum()
            weights[self._pieces.starting_with(text, after_spaces=spaces)] = 0
            weights[self._pieces.starts_of(text, after_spaces=spaces)] = 0
            if spaces:
                weights[self._pieces.blank] = 0
            tried = sum(ban.position == len(self.taken) for ban in self._bans)
            taken.doubt = float(weights.sum() / total) / (1 + tried) ** 2
        self.taken.append(taken)

    def without_failures(self, mask: Mask) -> Mask:
        for ban in self._bans:
            since = b"".join(self._pieces.bytes[t.token] for t in self.taken[ban.position :])
            since = since.lstrip() if ban.skips_spaces else since
            if ban.text == b"":  # The end of the reply.
                mask[list(self._pieces.end_ids)] &= bool(since)
            elif ban.text.startswith(since):
                spaces = ban.skips_spaces and not since
                rest = ban.text[len(since) :]
                mask[self._pieces.starting_with(rest, after_spaces=spaces)] = False
        return mask

    def after_failure(self, fault: Fault, value: Closed | None, json: JsonText) -> int:
        """Bans the choice in the value of which the model was least sure. Returns the way back."""
        self._streak = self._streak + 1 if fault == self._fault else 0
        self._fault = fault
        self.count += 1
        widenings, tries = divmod(self._streak, _TRIES_BEFORE_WIDENING)
        if not value and tries < _TRIES_BEFORE_WIDENING - 1:  # Its last token spoiled the string.
            return self._ban(len(self.taken) - 1)
        # From the start of the value's member, comma and key included; then of those around it.
        starts = [level.whole_until for level in levels(value.inside if value else json.inside)]
        for start in starts[::-1][widenings:] or [0]:
            ends = [*(taken.offset for taken in self.taken[1:]), len(json.text) + 1]
            choices = [n for n, taken in enumerate(self.taken) if taken.doubt and ends[n] > start]
            if choices:
                return self._ban(max(choices, key=lambda n: self.taken[n].doubt))
        return self._ban(len(self.taken) - 1)

    def after_dead_end(self) -> int:
        if not self.taken:
            raise RetriesExhaustedError(
                f"{self._fault}, and the model has no other way to write it"
            )
        position = len(self.taken) - 1
        while position and not self._choice(self.taken[position]):
            position -= 1
        return self._ban(position)

    def take_back(self, count: int) -> Reading:
        self._discarded += count
        if self.count > RETRIES or self._discarded > _DISCARDED_TOKENS:
            raise RetriesExhaustedError(f"{self._fault}, after {self.count} tries")
        before = self.taken[-count].before
        del self.taken[-count:]
        self._bans = [ban for ban in self._bans if ban.position <= len(self.taken)]
        return before

    def start_over(self) -> Reading:
        self._bans = []
        return self.take_back(len(self.taken))

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin.taken, twin._bans = self.taken.copy(), self._bans.copy()
        return twin

    def _ban(self, position: int) -> int:
        taken = self.taken[position]
        text = self._choice(taken)
        piece = self._pieces.bytes[taken.token]
        self._bans.append(_Ban(position, text or piece, taken.skips_spaces and bool(text)))
        return len(self.taken) - position

    def _choice(self, taken: Taken) -> bytes:
        piece = self._pieces.bytes[taken.token]
        return piece.lstrip() if taken.skips_spaces else piece
