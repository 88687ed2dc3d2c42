"""Runs one sequence at a time through stock `generate`, which knows each model's own cache."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import GenerationConfig, PreTrainedModel

from engines.torch.devices import check_ids
from engines.types import Batch, CacheLayout, KVCache, Logits, Span

# Not cuDNN's, which takes 50 ms to plan for each new length on each thread: so, for every token.
_ON_CUDA = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _AbandonedError(Exception):
    pass


class _Generation:
    """A call of `generate` on its own thread, paused at each token until it is told the next."""

    def __init__(self, model: Any, threads: int, prompt: list[int], end: int) -> None:
        self.length = len(prompt)
        self._logits = SimpleQueue[Logits | None]()
        self._tokens = SimpleQueue[int | None]()
        worker = ThreadPoolExecutor(1, "generate", torch.set_num_threads, (threads,))
        self._call = worker.submit(self._generate, model, list(prompt), end)
        worker.shutdown(wait=False)  # The thread ends with the call: see threads.py.
        self._call.add_done_callback(lambda _: self._logits.put(None))

    def logits(self) -> Logits:
        if (logits := self._logits.get()) is None:
            raise self._call.exception() or RuntimeError("The model ended the reply by itself")
        return logits

    def advance(self, token: int) -> None:
        self.length += 1
        self._tokens.put(token)

    def abandon(self) -> None:
        self._tokens.put(None)
        self._call.exception()  # Waits, so that the model's cache is free when we return.

    def _generate(self, model: Any, prompt: list[int], end: int) -> None:
        ids = torch.tensor([prompt], device=model.device)
        with suppress(_AbandonedError):
            model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=end + 1 - len(prompt),
                logits_processor=[self._pause],
            )

    def _pause(self, _: Tensor, scores: Tensor) -> Tensor:
        self._logits.put(scores[0].float().cpu().numpy())
        if (token := self._tokens.get()) is None:
            raise _AbandonedError
        forced = torch.full_like(scores, -torch.inf)
        forced[0, token] = 0
        return forced


class StepwiseRunner(KVCache):
    """Is its own cache: one slot, which cannot be copied, and is recomputed to rewind."""

    slots = 1
    reusable = False

    def __init__(
        self, model: PreTrainedModel, layout: CacheLayout, context: int, *, threads: int
    ) -> None:
        self.layout = layout
        self.context = context
        self._model = model
        # Sampling, penalties and the end of a reply are the engine's.
        model.generation_config = GenerationConfig(do_sample=False, use_cache=True)
        self._threads = threads
        self._tokens: list[int] = []
        self._generation: _Generation | None = None
        self.vocab_size = 1  # Enough for the pass that finds it.
        self.vocab_size = self.forward([Span(0, 0, [0], 1)]).shape[1]
        self.trim(0, 0)

    @property
    def cache(self) -> "StepwiseRunner":
        return self

    def forward(self, batch: Batch) -> Logits:
        [span] = batch
        check_ids(span.tokens, self.vocab_size)
        self.trim(0, span.start)
        self._tokens += span.tokens
        # A prompt waits for its last chunk, since some caches take a prompt only whole.
        end = len(self._tokens)
        with sdpa_kernel(_ON_CUDA) if self._model.device.type == "cuda" else nullcontext():
            rows = [self._logits_after(end - back) for back in reversed(range(span.logit_rows))]
        return np.stack(rows) if rows else np.empty((0, self.vocab_size), np.float32)

    def copy(self, source: int, target: int, tokens: int) -> None:
        self.trim(target, tokens)  # Both are the one slot.

    def trim(self, slot: int, tokens: int) -> None:
        del self._tokens[tokens:]
        if self._generation and self._generation.length > tokens:
            self._abandon()

    def _logits_after(self, length: int) -> Logits:
        if self._generation and self._generation.length == length - 1:
            self._generation.advance(self._tokens[length - 1])
        else:
            self._abandon()
            prompt = self._tokens[:length]
            self._generation = _Generation(self._model, self._threads, prompt, self.context)
        try:
            return self._generation.logits()
        except Exception:
            self._abandon()
            raise

    def _abandon(self) -> None:
        if self._generation:
            self._generation.abandon()
            self._generation = None
