"""Windows from all recordings share the decoder's steps, on a thread of their own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakKeyDictionary

from engines.errors import ShuttingDownError
from engines.transcription.search import Steps
from engines.transcription.types import Heard
from engines.types import Logits, RecognizerRunner, Span


@dataclass(eq=False)
class _Job:
    recording: object
    begin: Callable[[int], Steps[Heard]]
    """For a slot."""
    outcome: Future[Heard] = field(default_factory=Future)


@dataclass(eq=False)
class _Running:
    job: _Job
    steps: Steps[Heard]
    span: Span | None = None


class WindowBatcher:
    def __init__(self, runner: RecognizerRunner) -> None:
        self._runner = runner
        self._waiting: list[_Job] = []
        self._running: dict[int, _Running] = {}
        self._turns, self._clock = WeakKeyDictionary[object, int](), count(1)
        """When each recording last got a slot."""
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="transcribe", daemon=True)
        self._thread.start()

    def submit(self, recording: object, begin: Callable[[int], Steps[Heard]]) -> Future[Heard]:
        """Cancelling it frees its slot."""
        with self._changed:
            if self._is_closed:
                raise ShuttingDownError
            self._waiting.append(job := _Job(recording, begin))
            self._changed.notify()
        return job.outcome

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while self._has_work():
            if not self._admit():
                self._step()
        for job in (*self._waiting, *(own.job for own in self._running.values())):
            _end(job, ShuttingDownError())

    def _has_work(self) -> bool:
        with self._changed:
            self._waiting = [job for job in self._waiting if not job.outcome.done()]
            self._running = {
                s: own for s, own in self._running.items() if not own.job.outcome.done()
            }
            self._changed.wait_for(lambda: self._waiting or self._running or self._is_closed)
            return not self._is_closed

    def _admit(self) -> bool:
        """Recordings take turns, and a new one has the next, so a short one waits little."""
        free = {*range(self._runner.slots)} - self._running.keys()
        with self._changed:
            if not (free and self._waiting):
                return False
            job = min(self._waiting, key=lambda own: self._turns.get(own.recording, 0))
            self._waiting.remove(job)
        self._turns[job.recording] = next(self._clock)
        self._running[min(free)] = running = _Running(job, job.begin(min(free)))
        _advance(running, None)
        return True

    def _step(self) -> None:
        room, batch, spans = self._runner.context, list[_Running](), list[Span]()
        for own in self._running.values():
            if own.span and len(own.span.tokens) <= room:
                room -= len(own.span.tokens)
                batch.append(own)
                spans.append(own.span)
        try:
            logits = self._runner.forward(spans) if spans else ()
        except Exception as error:
            for own in batch:
                _end(own.job, error)
            return
        for own, row in zip(batch, logits, strict=True):
            _advance(own, row)


def _advance(own: _Running, logits: Logits | None) -> None:
    try:
        own.span = next(own.steps) if logits is None else own.steps.send(logits)
    except StopIteration as stop:
        _end(own.job, stop.value)
    except Exception as error:
        _end(own.job, error)


def _end(job: _Job, outcome: Heard | Exception) -> None:
    with suppress(InvalidStateError):  # Its caller has left.
        if isinstance(outcome, Exception):
            job.outcome.set_exception(outcome)
        else:
            job.outcome.set_result(outcome)
