"""A running sequence's recurrent state. Unlike keys and values, it cannot be cut back."""

from typing import NamedTuple

from engines.system.buffers import mapped


class StateSize(NamedTuple):
    """In floats, for all layers."""

    state: int = 0
    log: int = 0

    def plus(self, other: "StateSize") -> "StateSize":
        return StateSize(self.state + other.state, self.log + other.log)

    @property
    def live_bytes(self) -> int:
        return 4 * (self.state + self.log)

    @property
    def snapshot_bytes(self) -> int:
        return 2 * self.state


class StateSpan(NamedTuple):
    """What one step does with a state."""

    live: int
    log: int
    snapshot: int
    """The address of the state to begin with, or 0 for the live one."""
    position: int
    """Of that state."""
    replayed: int
    """Tokens from the log, before the step's own."""
    certain: int
    """After that many of both, the state is stored. The rest go to the log."""


class LiveState:
    """The state at one position, and a log of the drafts that ran after it."""

    def __init__(self, size: StateSize) -> None:
        self._state, self._log = mapped(4 * size.state, is_huge=True), mapped(4 * size.log)
        self._addresses = self._state.ctypes.data, self._log.ctypes.data
        self._reach = range(0)

    def reaches(self, position: int) -> bool:
        return position in self._reach

    def cut(self, length: int) -> None:
        self._reach = range(self._reach.start, min(self._reach.stop, length + 1))

    def advance(self, start: int, end: int, drafted: int, snapshot: int) -> StateSpan:
        """`snapshot` is the address of the one at `start`, for when the log does not reach it."""
        position, snapshot = (self._reach.start, 0) if self.reaches(start) else (start, snapshot)
        self._reach = range(end - drafted, end + 1)
        certain = end - drafted - position
        return StateSpan(*self._addresses, snapshot, position, start - position, certain)
