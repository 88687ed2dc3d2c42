"""DRY ("don't repeat yourself"): a penalty for each token that would make a repeat longer."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from engines.sampling_params import Sampling
from engines.types import Ids

Matches = NDArray[np.int32]
"""By distance, from 1: how many of the text's last tokens also stand that far back."""

_MOST_PENALTY = 1e30  # It stays finite under any temperature.


class Dry:
    """Follows one text. Each new token takes one pass over the window, however it repeats."""

    def __init__(self, sampling: Sampling, token_bytes: Sequence[bytes]) -> None:
        self._sampling, self._token_bytes = sampling, token_bytes
        self.window = None if sampling.dry_penalty_last_n < 0 else sampling.dry_penalty_last_n
        self._breakers = {text.encode() for text in sampling.dry_sequence_breakers if text}
        self._reach = max(map(len, self._breakers), default=0)
        self._has_breaker = np.full(len(token_bytes), -1, np.int8)
        """By id. -1 is not known yet."""
        self._matches: Matches | None = None
        self._ahead: list[tuple[int, Matches]] = []
        """The tokens of the last draft, and the matches after each."""

    def penalties(self, text: Ids, drafted: int) -> tuple[Ids, NDArray[np.float32]]:
        """Ids in order, and what each loses. The last `drafted` tokens of `text` are guesses."""
        own, matches = self._sampling, self._matches_of(text, drafted)
        recent = self._recent(text)
        # No match reaches out of the window.
        lengths = np.minimum(matches, np.arange(len(matches), 0, -1, dtype=np.int32))
        places = np.flatnonzero(lengths >= own.dry_allowed_length)
        if not len(places) or len(recent) <= own.dry_allowed_length:
            return recent[:0], np.zeros(0, np.float32)
        longest = np.full(len(self._token_bytes), -1, np.int32)
        np.maximum.at(longest, recent[::-1][places], lengths[places])
        ids = np.flatnonzero(longest >= 0).astype(np.int32)
        ids = ids[~self._are_breakers(ids)]
        logs = (longest[ids] - own.dry_allowed_length) * math.log(own.dry_base)
        logs = np.minimum(logs + math.log(own.dry_multiplier), math.log(_MOST_PENALTY))
        return ids, np.exp(logs).astype(np.float32)

    def note(self, text: Ids) -> None:
        """It has grown by one token."""
        if self._ahead and self._ahead[0][0] == text[-1]:
            self._matches = self._ahead.pop(0)[1]
        elif self._matches is not None:
            self._matches, self._ahead = self._extended(self._matches, text), []

    def forget(self) -> None:
        """Tokens were taken back."""
        self._matches, self._ahead = None, []

    def _recent(self, text: Ids) -> Ids:
        return text[-self.window :] if self.window else text

    def _matches_of(self, text: Ids, drafted: int) -> Matches:
        written = len(text) - drafted
        if (matches := self._matches) is None:
            matches = self._matches = self._scanned(text[:written])
        for place, token in enumerate(text[written:].tolist()):
            if place >= len(self._ahead) or self._ahead[place][0] != token:
                after = self._extended(matches, text[: written + place + 1])
                self._ahead[place:] = [(token, after)]
            matches = self._ahead[place][1]
        return matches

    def _extended(self, before: Matches, text: Ids) -> Matches:
        earlier = self._recent(text)[-2::-1]
        matches = np.zeros(len(earlier), np.int32)
        if self._unbroken(text, 1):
            matches[: len(before)] = before
            matches += 1
            matches *= earlier == text[-1]
        return matches

    def _scanned(self, text: Ids) -> Matches:
        matches = _z_function(self._recent(text)[::-1])[1:]
        return np.minimum(matches, self._unbroken(text, int(matches.max(initial=0))))

    def _unbroken(self, text: Ids, most: int) -> int:
        """How many of the last tokens, up to `most`, follow the one in which a breaker ends."""
        pieces = [self._token_bytes[id_] for id_ in text[-(most + self._reach + 1) :].tolist()]
        spelt = b"".join(pieces)
        ends = [at + len(own) for own in self._breakers if (at := spelt.rfind(own)) >= 0]
        count, left = 0, len(spelt) - max(ends, default=0)
        while count < most and (left := left - len(pieces[-1 - count])) >= 0:
            count += 1
        return count

    def _are_breakers(self, ids: Ids) -> NDArray[np.bool_]:
        if len(new := ids[self._has_breaker[ids] < 0]):
            pieces = [self._token_bytes[id_] for id_ in new.tolist()]
            most = max(map(len, pieces))
            short = [re.escape(own) for own in self._breakers if len(own) <= most]
            search = re.compile(b"|".join(short) or b"(?!)").search
            self._has_breaker[new] = [bool(search(piece)) for piece in pieces]
        return self._has_breaker[ids] > 0


def _z_function(ids: Ids) -> NDArray[np.int32]:
    """For each later place, the length of the prefix that also starts there. In linear time."""
    tokens, lengths = ids.tolist(), [0] * len(ids)
    start = end = 0
    for at in (np.flatnonzero(ids[1:] == ids[:1]) + 1).tolist():
        length = min(lengths[at - start], end - at) if at < end else 0
        while at + length < len(tokens) and tokens[length] == tokens[at + length]:
            length += 1
        lengths[at] = length
        if at + length > end:
            start, end = at, at + length
    return np.array(lengths, np.int32)
