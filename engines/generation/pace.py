"""What steps take on this machine, and so how much prompt and how many guesses go into one."""

from collections import deque
from statistics import median

from engines.types import STEP_TOKENS

_BESIDE_STREAMS_SECONDS = 0.15
# A newcomer waits for this step to end, and then for its own.
_ALONE_SECONDS = 0.35
# Such a step is mostly what any step costs, above all on a GPU, and shows no slowness.
_BRIEF_SECONDS = _BESIDE_STREAMS_SECONDS / 2
_FIRST_WORK = 32
# With less, a step's time goes on reading the weights, and a slow model's prompts would starve.
_LEAST_WORK = 16

_REMEMBERED_STEPS = 15
_FORGET_EVERY = 20
_LEAST_SHARE, _MOST_SHARE = 0.25, 3


class Pace:
    """How much prompt fits in a step on this machine. Every stream waits for the whole step."""

    def __init__(self, read_share: float = 1) -> None:
        """A token reads that share of the weights. A few dozen read nearly all experts."""
        self._least_alone = int(4 * _LEAST_WORK / read_share)
        self._work_a_second: float | None = None

    def allowance(self, *, beside_streams: bool) -> int:
        """In the scheduler's units of work."""
        if self._work_a_second is None:
            return _FIRST_WORK if beside_streams else max(STEP_TOKENS, self._least_alone)
        if beside_streams:
            return max(_LEAST_WORK, int(self._work_a_second * _BESIDE_STREAMS_SECONDS))
        return max(self._least_alone, int(self._work_a_second * _ALONE_SECONDS))

    def record(self, work: int, seconds: float) -> None:
        if work >= _LEAST_WORK // 2:  # Rounding keeps a step below its allowance.
            speed = work / seconds
            if seconds < _BRIEF_SECONDS and speed < (self._work_a_second or 0):
                return
            # Quick to slow down, and slow to speed up.
            self._work_a_second = min(speed, (speed + (self._work_a_second or speed)) / 2)


class DraftCost:
    """What a drafted token adds to a step, as a share of a step of one token.

    It follows the machine's ratio of arithmetic to memory.
    """

    def __init__(self, expected: float) -> None:
        self._expected = expected
        self._costs = deque([expected] * _REMEMBERED_STEPS, _REMEMBERED_STEPS)
        self._last: tuple[int, float] | None = None
        self._steps_alike = 0
        self._alone = expected

    def share(self, decoding: int) -> float:
        """What each of that many replies takes of their step, in steps of one token."""
        return (1 + self._expected * (decoding - 1)) / decoding

    def least_chance(self, decoding: int) -> float:
        """Below this, a guess takes more time from a step of `decoding` replies than it saves."""
        return self._alone if decoding == 1 else self._expected / self.share(decoding)

    def record(self, drafted: int, seconds: float) -> float:
        """Of a step with one reply and nothing else. Returns what it would take with no draft.

        It learns from neighbours that differ, since with a good drafter no step is plain.
        """
        before, earlier = self._last or (drafted, seconds)
        self._last = drafted, seconds
        if before != drafted:
            each = (seconds - earlier) / (drafted - before)
            self._add(each / plain if (plain := seconds - each * drafted) > 0 else 1)
        else:
            self._steps_alike += 1
            if self._steps_alike % _FORGET_EVERY == 0:  # Or too high a cost would stay untested.
                self._add(self._expected)
        return seconds / (1 + self._alone * drafted)

    def _add(self, cost: float) -> None:
        self._costs.append(cost)
        least, most = _LEAST_SHARE * self._expected, _MOST_SHARE * self._expected
        self._alone = min(max(least, median(self._costs)), most, 1)
