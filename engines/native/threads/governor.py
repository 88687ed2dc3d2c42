"""How many threads a step gets. Where the system keeps taking cores away, fewer are faster."""

_PERIOD_SECONDS = 0.2
_WORRYING_IDLE_SHARE = 0.12
_LONGEST_PATIENCE = 32


class Governor:
    """Tries fewer while threads wait for each other, and else more. It keeps what was faster."""

    def __init__(self, most: int) -> None:
        self.threads = self._most = self._settled = most
        self._settled_speed = 0.0
        self._patience = self._periods_to_trial = 1
        self._last_trial_had_fewer = False
        self._work = self._seconds = self._idle_seconds = 0.0

    def record(self, work: float, seconds: float, idle_seconds: float) -> None:
        """Of a step on `threads`. `idle_seconds` is how long all of them slept in it."""
        self._work += work
        self._seconds += seconds
        self._idle_seconds += idle_seconds
        if self._seconds < _PERIOD_SECONDS:
            return
        speed = self._work / self._seconds
        if self.threads != self._settled:
            self._end_trial(speed)
        else:
            self._settled_speed = speed
            self._periods_to_trial -= 1
            if self._periods_to_trial <= 0:
                self.threads = self._next_trial()
        self._work = self._seconds = self._idle_seconds = 0

    def _end_trial(self, speed: float) -> None:
        self._last_trial_had_fewer = self.threads < self._settled
        if speed > self._settled_speed:
            self._settled, self._patience = self.threads, 1
        else:
            self.threads, self._patience = self._settled, min(2 * self._patience, _LONGEST_PATIENCE)
        self._periods_to_trial = self._patience

    def _next_trial(self) -> int:
        count, step = self._settled, max(1, self._settled // 4)
        is_idle = self._idle_seconds > _WORRYING_IDLE_SHARE * self._seconds * (count - 1)
        # Between the two ends, both ways get their turn.
        has_failed = self._last_trial_had_fewer and self._patience > 1 and count < self._most
        if is_idle and count > 1 and not has_failed:
            return count - step
        return min(self._most, count + step)
