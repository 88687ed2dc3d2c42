"""How much prompt fits in a step on this machine. Every stream waits for the whole step."""

from engines.types import STEP_TOKENS

_BESIDE_STREAMS_SECONDS = 0.15
# A newcomer waits for this step to end, and then for its own.
_ALONE_SECONDS = 0.35
_FIRST_WORK = 32
# With less, a step's time goes on reading the weights, and a slow model's prompts would starve.
_LEAST_WORK = 16


class Pace:
    def __init__(self, read_share: float = 1) -> None:
        """A token reads that share of the weights. A few dozen read nearly all experts."""
        self._least_alone = min(STEP_TOKENS, int(4 * _LEAST_WORK / read_share))
        self._work_a_second: float | None = None

    def allowance(self, *, beside_streams: bool) -> int:
        """In the scheduler's units of work."""
        if self._work_a_second is None:
            return _FIRST_WORK if beside_streams else STEP_TOKENS
        if beside_streams:
            return max(_LEAST_WORK, int(self._work_a_second * _BESIDE_STREAMS_SECONDS))
        return max(self._least_alone, int(self._work_a_second * _ALONE_SECONDS))

    def record(self, work: int, seconds: float) -> None:
        if work >= _LEAST_WORK // 2:  # Rounding keeps a step below its allowance.
            speed = work / seconds
            # Quick to slow down, and slow to speed up.
            self._work_a_second = min(speed, (speed + (self._work_a_second or speed)) / 2)
