"""Which replica is to answer a request."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count


@dataclass(frozen=True)
class Wishes:
    slots: int = 1
    """With that many requests, a replica is full."""
    needs_data: bool = False
    continued: Mapping[str, int] = field(default_factory=dict)
    shared: Mapping[str, int] = field(default_factory=dict)
    """These two are as `Holders` gives them."""
    has_prompt: bool = False


class Placement:
    """A conversation stays where it is until that replica is full.

    A new one goes to the least busy, even if another has its system prompt: each then reads that
    once, where otherwise one would get all the work.
    """

    def __init__(self) -> None:
        self._placed: dict[str, str] = {}
        self._loads = Counter[str]()
        self._turns, self._last_turns = count(1), dict[str, int]()

    def ranked(self, replicas: Mapping[str, bool], wishes: Wishes) -> list[str]:
        """The best first. `replicas` says of each whether it has the stored data."""

        def rank(replica: str) -> tuple[int, ...]:
            load = self._loads[replica]
            continued, shared = wishes.continued.get(replica, 0), wishes.shared.get(replica, 0)
            return load // wishes.slots, -continued, load, -shared, self._last_turns[replica]

        self._last_turns = {own: self._last_turns.get(own, 0) for own in replicas}
        able = [own for own in replicas if replicas[own] or not wishes.needs_data]
        return sorted(able or replicas, key=rank)  # Without the data, it says why it has none.

    def place(self, request: str, replica: str, wishes: Wishes) -> None:
        self.release(request)
        self._placed[request] = replica
        self._loads[replica] += 1
        if wishes.has_prompt and replica not in wishes.continued:
            self._last_turns[replica] = next(self._turns)

    def release(self, request: str, only_from: str | None = None) -> None:
        if (replica := self._placed.get(request)) and only_from in (None, replica):
            del self._placed[request]
            self._loads -= Counter([replica])
