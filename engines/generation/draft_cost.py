"""What a drafted token adds to a step. It follows the machine's ratio of arithmetic to memory."""

from collections import deque
from statistics import median

_REMEMBERED_STEPS = 15
_FORGET_EVERY = 20
_LEAST_SHARE, _MOST_SHARE = 0.25, 3


class DraftCost:
    """As a share of a step of one token."""

    def __init__(self, expected: float) -> None:
        self._expected = expected
        self._costs = deque([expected] * _REMEMBERED_STEPS, _REMEMBERED_STEPS)
        self._plain_seconds = deque[float](maxlen=3)
        self._plain_steps = 0
        self._alone = expected

    def least_chance(self, decoding: int) -> float:
        """Below this, a guess takes more time from a step of `decoding` replies than it saves."""
        if decoding == 1:
            return self._alone
        return self._expected * decoding / (1 + self._expected * (decoding - 1))

    def record(self, drafted: int, seconds: float) -> None:
        """Of a step with one reply and nothing else."""
        if not drafted:
            self._plain_seconds.append(seconds)
            self._plain_steps += 1
            if self._plain_steps % _FORGET_EVERY == 0:  # Or too high a cost would stay untested.
                self._add(self._expected)
        elif self._plain_seconds:
            self._add((seconds / median(self._plain_seconds) - 1) / drafted)

    def _add(self, cost: float) -> None:
        self._costs.append(cost)
        least, most = _LEAST_SHARE * self._expected, _MOST_SHARE * self._expected
        self._alone = min(max(least, median(self._costs)), most, 1)
