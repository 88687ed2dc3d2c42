"""Which threads may call torch's kernels.

OpenMP keeps a team of workers for every living thread that has called one. Once the teams outnumber
the cores, it puts the workers to sleep between kernels, which can halve every model's speed.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import ParamSpec, TypeVar

from engines.system.threads import SharedThreads

P = ParamSpec("P")
T = TypeVar("T")

CPU_THREAD = SharedThreads(1, "torch")
"""For the forward passes of all models on the CPU, which take turns."""


def on_passing_thread(work: Callable[P, T]) -> Callable[P, T]:
    """For occasional work: each call gets a thread that ends with it, and so does its team."""

    @wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with ThreadPoolExecutor(1, "torch") as thread:
            try:
                running = thread.submit(work, *arguments, **options)
            except RuntimeError:  # The program is ending, and gets no more threads.
                return work(*arguments, **options)
            return running.result()

    return call
