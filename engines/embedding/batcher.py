"""Texts from all requests share an encoder's batches. Requests take turns, text by text."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from engines.errors import ShuttingDownError
from engines.types import Encoder, EncoderText

Rows = NDArray[np.float32]


class _Request:
    def __init__(self, texts: Sequence[EncoderText], width: int) -> None:
        self.texts = texts
        self.untaken = deque(sorted(range(len(texts)), key=lambda n: -len(texts[n].ids)))
        """The longest first."""
        self.rows = np.empty((len(texts), width), np.float32)
        self.missing = len(texts)
        self.outcome = Future[Rows]()

    @property
    def extremes(self) -> tuple[int, int]:
        """The lengths of its longest and shortest texts that are left."""
        return len(self.texts[self.untaken[0]].ids), len(self.texts[self.untaken[-1]].ids)

    def end(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # Its caller has left, or it has failed already.
            if error:
                self.outcome.set_exception(error)
            else:
                self.outcome.set_result(self.rows)


_Batch = list[tuple[_Request, int]]


class Batcher:
    def __init__(self, encoder: Encoder, pooled: Callable[[Sequence[Rows]], Rows]) -> None:
        """`pooled` makes one row of what the encoder gives for each text."""
        self._encoder, self._pooled = encoder, pooled
        self._requests = deque[_Request]()
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(encoder.workers, "encode")
        self._is_closed = self._runs_long_text = False

    def run_now(self, texts: Sequence[EncoderText]) -> Rows:
        return self._pooled(self._encoder.run(texts))

    async def rows(self, texts: Sequence[EncoderText], width: int) -> Rows:
        """Once it is cancelled, no more of its texts are begun."""
        request = _Request(texts, width)
        if not texts:
            return request.rows
        with self._lock:
            if self._is_closed:
                raise ShuttingDownError
            self._requests.append(request)
            for _ in range(min(len(texts), self._encoder.workers)):
                self._workers.submit(self._work)
        return await asyncio.wrap_future(request.outcome)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for request in self._requests:
                request.end(ShuttingDownError())
        self._workers.shutdown()

    def _work(self) -> None:
        while batch := self._take():
            self._run(batch)
            request, index = batch[0]
            if len(request.texts[index].ids) > self._encoder.long_text:
                self._runs_long_text = False

    def _take(self) -> _Batch:
        batch: _Batch = []
        lengths: list[int] = []
        passed_over = 0
        with self._lock:
            while passed_over < len(self._requests) and len(batch) < self._encoder.batch_texts:
                request = self._requests[0]
                if request.outcome.done() or not request.untaken:
                    self._requests.popleft()
                    continue
                index = self._filling(request, lengths) if batch else self._opening(request)
                if index is not None:
                    passed_over = 0
                    batch.append((request, index))
                    lengths.append(len(request.texts[index].ids))
                elif batch:
                    break  # It is the first in the next batch.
                else:
                    passed_over += 1
                self._requests.rotate(-1)
        return batch

    def _opening(self, request: _Request) -> int | None:
        """Its longest text, unless that must wait for another long one."""
        longest, shortest = request.extremes
        if longest <= self._encoder.long_text:
            return request.untaken.popleft()
        if not self._runs_long_text:
            self._runs_long_text = True
            return request.untaken.popleft()
        return request.untaken.pop() if shortest <= self._encoder.long_text else None

    def _filling(self, request: _Request, lengths: list[int]) -> int | None:
        """Its longest; or its shortest, to fill a batch in which that needs no padding."""
        encoder, untaken, (longest, shortest) = self._encoder, request.untaken, request.extremes
        if encoder.pads:
            fits = max(longest, *lengths) * (len(lengths) + 1) <= encoder.batch_tokens
            return untaken.popleft() if fits else None
        if longest <= (room := encoder.batch_tokens - sum(lengths)):
            return untaken.popleft()
        return untaken.pop() if shortest <= room else None

    def _run(self, batch: _Batch) -> None:
        try:
            rows = self.run_now([request.texts[index] for request, index in batch])
        except Exception as error:
            if len(requests := {request for request, _ in batch}) == 1:
                return batch[0][0].end(error)
            for own in requests:  # One request's fault is not the others'.
                self._run([entry for entry in batch if entry[0] is own])
            return None
        with self._lock:
            for (request, index), row in zip(batch, rows, strict=True):
                request.rows[index] = row
                request.missing -= 1
                if not request.missing:
                    request.end()
        return None
