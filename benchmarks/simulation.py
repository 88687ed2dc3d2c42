"""Replays a phase's measured tasks on more threads than there are. Memory has no limit here."""

import heapq
from collections.abc import Sequence

TRANSFER = 100e-9
"""Of a cache line between two cores. Published: 50 to 60 ns on one die, 80 to 110 between dies."""
PHASE = 1e-6
"""From a phase's end until the next one's threads have seen that, and have their first inputs."""


def replayed(tasks: Sequence[float], threads: int) -> float:
    """Its seconds. Each draw and each completion takes its turn on a line that all share."""
    events = [(PHASE, False)] * threads
    drawn, draws_free, done_free = 0, 0.0, 0.0
    while events:
        now, has_finished = heapq.heappop(events)
        if has_finished:
            done_free = max(now, done_free) + TRANSFER
            heapq.heappush(events, (done_free, False))
        elif drawn < len(tasks):
            draws_free = max(now, draws_free) + TRANSFER
            heapq.heappush(events, (draws_free + tasks[drawn], True))
            drawn += 1
    return done_free
