"""Times several ways to do one job in turns, so that a machine's moods hit them all alike."""

import argparse
import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

T = TypeVar("T")
_SETTLING_SECONDS = 0.5  # The last one's threads may still spin.


def in_turns(
    ways: Mapping[str, Callable[[], T]], rounds: int, settling: float = _SETTLING_SECONDS
) -> dict[str, tuple[float, T]]:
    """Each one's median seconds, and its last result. A first round is not timed."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    results = {}
    for _ in range(1 + rounds):
        for name, work in ways.items():
            time.sleep(settling)
            started = time.perf_counter()
            results[name] = work()
            seconds[name].append(time.perf_counter() - started)
    return {name: (median(seconds[name][1:]), results[name]) for name in ways}


def arguments_for(description: str | None, peer: str, rounds: int) -> argparse.Namespace:
    """Of a benchmark that sets servers against a library."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", help=f"for {peer}")
    parser.add_argument("servers", nargs="+", help="each a URL, # and its name for the model")
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser.parse_args()
