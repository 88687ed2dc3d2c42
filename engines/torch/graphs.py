"""Records the kernels of a step whose shape recurs as a CUDA graph, which takes one launch."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from cachetools import LRUCache
from torch import Tensor

from engines.torch.devices import RECORDING
from engines.torch.padding import Shape

MOST_LOGIT_ROWS = 64
_MOST_TOKENS = 512
_MOST_GRAPHS, _MOST_COUNTED = 48, 256
_PLAIN_RUNS = 2
"""Before a shape is recorded, which takes about as long as these."""

Pass = Callable[[Shape, Tensor], Tensor]
"""From a padded step's integers to its logits."""


class _Graph(NamedTuple):
    kernels: torch.cuda.CUDAGraph
    numbers: Tensor


class Graphs:
    """They share their working memory and their logits, which last until the next run."""

    def __init__(self, device: torch.device, vocab_size: int) -> None:
        self._device = device
        self._logits = torch.empty((MOST_LOGIT_ROWS, vocab_size), device=device)
        self._graphs = LRUCache[Shape, _Graph](_MOST_GRAPHS)
        self._runs = LRUCache[Shape, int](_MOST_COUNTED)

    def forget(self) -> None:
        """Once a tensor that they use has moved."""
        self._graphs.clear()

    def run(self, compute: Pass, shape: Shape, numbers: Tensor) -> Tensor:
        """`numbers` are on the host."""
        if graph := self._graphs.get(shape):
            graph.numbers.copy_(numbers)
            graph.kernels.replay()
            return self._logits
        runs = self._runs[shape] = self._runs.get(shape, 0) + 1
        if runs <= _PLAIN_RUNS or shape.tokens > _MOST_TOKENS or shape.logit_rows > MOST_LOGIT_ROWS:
            return compute(shape, numbers.to(self._device))
        self._graphs[shape] = self._record(compute, shape, numbers.to(self._device))
        return self._logits

    def _record(self, compute: Pass, shape: Shape, numbers: Tensor) -> _Graph:
        """It also runs the step."""
        kernels, logits = torch.cuda.CUDAGraph(), self._logits[: shape.logit_rows]
        memory = next((graph.kernels.pool() for graph in self._graphs.values()), None)
        usual = torch.cuda.current_stream(self._device)
        with RECORDING, torch.cuda.stream(stream := _recording_stream(self._device)):
            stream.wait_stream(usual)
            try:
                # Libraries set themselves up for each thread and stream, which cannot be recorded.
                logits.copy_(compute(shape, numbers))
            finally:
                usual.wait_stream(stream)
            kernels.capture_begin(memory, capture_error_mode="thread_local")
            try:
                logits.copy_(compute(shape, numbers))
            finally:
                kernels.capture_end()
        return _Graph(kernels, numbers)


@cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all models, since cuBLAS keeps a workspace for each stream for ever."""
    return torch.cuda.Stream(device)
