"""Packed batches on a GPU, where launching a kernel takes longer than running it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from engines.errors import UnsupportedModelError
from engines.generation.sampling import Draw, Query, Sampled, StepOutput, answer
from engines.torch.devices import check_ids
from engines.torch.drawing import draw_rows
from engines.torch.graphs import MOST_LOGIT_ROWS, Graphs
from engines.torch.norms import fuse_norms
from engines.torch.padded_step import PaddedStep
from engines.torch.padding import Shape, pad
from engines.torch.pool import PooledKVCache
from engines.types import Batch, CacheLayout, Logits, Span

_ROWS_DRAWN_AT_ONCE = 16  # Sorting takes ten times their memory.


class GpuRunner:
    def __init__(
        self, model: PreTrainedModel, layout: CacheLayout, context: int, *, slots: int
    ) -> None:
        self.context = context
        self._model = model
        self._device = model.device
        self.cache = PooledKVCache(layout, slots, context, self._device)
        self._graphs: Graphs | None = None
        self._moves = 0
        fuse_norms(model)
        self.vocab_size = 1  # Enough for the pass that finds it.
        self.vocab_size = self.forward([Span(0, 0, [0], 1)]).shape[1]
        self.cache.trim(0, 0)
        if _can_record(model):
            self._graphs = Graphs(self._device, self.vocab_size)

    def forward(self, batch: Batch) -> Logits:
        return self._fetch(self._launch(batch))

    def step(
        self,
        batch: Batch,
        queries: Callable[[], Sequence[Query]],
        hidden: tuple[int, ...] = (),
        meanwhile: Callable[[], None] = lambda: None,
    ) -> StepOutput:
        if hidden:
            raise UnsupportedModelError("only the native engine gives hidden states")
        pending = self._launch(batch)
        asked = queries()
        draws = {query.row: query.draw for query in asked if query.draw and not query.ranking}
        drawing = self._draw(pending, draws)
        meanwhile()
        logits, samples = self._fetch(pending), dict[int, Sampled]()
        found = (own for some in drawing for own in some.tolist())
        for row, (is_finite, token, probability) in zip(draws, found, strict=True):
            samples[row] = Sampled(
                logits[row], logits[row], bool(is_finite), int(token), probability
            )
        return StepOutput([samples.get(q.row) or answer(q, logits[q.row]) for q in asked])

    @torch.inference_mode()
    def _draw(self, logits: Tensor, draws: dict[int, Draw]) -> list[Tensor]:
        rows, most = [*draws], _ROWS_DRAWN_AT_ONCE
        parts = (rows[first : first + most] for first in range(0, len(rows), most))
        return [draw_rows(logits, some, [draws[row] for row in some]) for some in parts]

    @torch.inference_mode()
    def _launch(self, batch: Batch) -> Tensor:
        for span in batch:
            check_ids(span.tokens, self.vocab_size)
        with (cache := self.cache).lock:
            cache.open_for_writing(batch)
            shape, numbers = pad(batch, cache.blocks, cache.layout.block_tokens)
            if not self._graphs:
                logits = self._compute(shape, torch.from_numpy(numbers).to(self._device))
            else:
                if self._moves != cache.moves:
                    self._moves = cache.moves
                    self._graphs.forget()
                logits = self._graphs.run(self._compute, shape, torch.from_numpy(numbers))
        return logits[: sum(span.logit_rows for span in batch)].float()

    def _compute(self, shape: Shape, numbers: Tensor) -> Tensor:
        step = PaddedStep(shape, numbers, self.cache)
        output = self._model(
            input_ids=step.tokens[None],
            position_ids=step.positions[None],
            use_cache=False,
            logits_to_keep=step.logit_rows,
            step=step,
        )
        logits: Tensor = output.logits[0]
        return logits

    def _fetch(self, logits: Tensor) -> Logits:
        # Pinned memory is several times faster to copy to, but torch never gives it back.
        is_pinned = logits.is_cuda and len(logits) <= MOST_LOGIT_ROWS
        fetched: Logits = torch.empty(logits.shape, pin_memory=is_pinned).copy_(logits).numpy()
        return fetched


def _can_record(model: PreTrainedModel) -> bool:
    """Not a pass that waits for the GPU, as experts do unless torch has a grouped product."""
    if model.device.type != "cuda":
        return False
    has_experts = any(name.endswith(".experts") for name, _ in model.named_modules())
    is_hopper = torch.cuda.get_device_capability(model.device)[0] == 9
    return not has_experts or (is_hopper and model.dtype == torch.bfloat16)
