"""Compiles in other processes. A schema can take minutes or crash, and no thread can be stopped."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

from constraints.errors import ConstraintError
from constraints.processes import OutOfTimeError, ProcessPool, WorkerDiedError

T = TypeVar("T")

COMPILE_SECONDS = 5.0
"""Of processor time, so that a busy machine refuses nothing that an idle one takes."""
_QUICK_SECONDS, _HEAVY_BYTES = 0.3, 2**14


class Workers:
    """Work that looks heavy, or turns out so, has a pool of its own and holds up no other."""

    def __init__(self) -> None:
        self._quick = ProcessPool(slots=8, niceness=5)
        self._slow = ProcessPool(slots=2, niceness=15)

    def run(self, work: Callable[..., T], *arguments: Any, seconds: float = COMPILE_SECONDS) -> T:
        task = pickle.dumps((_outcome, (work, *arguments)))
        tries = [(self._slow, seconds)]
        if len(task) < _HEAVY_BYTES:
            tries = [(self._quick, min(seconds, _QUICK_SECONDS)), *tries]
        for pool, limit in tries:
            try:
                outcome = pool.run(task, limit)
            except OutOfTimeError:
                continue
            except WorkerDiedError:
                raise ConstraintError("it is too intricate") from None
            if isinstance(outcome, ConstraintError):
                raise outcome
            return cast(T, outcome)
        raise ConstraintError(f"it takes over {seconds:g} s to compile (max_compile_time)")


WORKERS = Workers()


def _outcome(work: Callable[..., T], *arguments: Any) -> T | ConstraintError:
    try:
        return work(*arguments)
    except ConstraintError as error:
        return error
    except Exception as error:
        return ConstraintError(f"it cannot be compiled ({type(error).__name__}: {error})")
