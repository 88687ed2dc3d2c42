"""Runs a ready-made export: prompts one by one, and decoding sequences together where it can."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.onnx.export.graph import ExportedGraph, Past
from engines.types import Batch, CacheLayout, KVCache, Logits, Span


@dataclass
class Held:
    """A slot's tokens, and the graph's cache for the first few of them."""

    past: Past
    tokens: list[int] = field(default_factory=list)

    @property
    def computed(self) -> int:
        return int(self.past[0].shape[2]) if self.past else 0


class ArrayKVCache(KVCache):
    """Each slot keeps the arrays that the graph last returned for it. They are never modified."""

    def __init__(self, empty: Past, layout: CacheLayout, slots: int, *, reusable: bool) -> None:
        self.layout = layout
        self.slots = slots
        self.reusable = reusable
        self.held = [Held(empty) for _ in range(slots)]

    def copy(self, source: int, target: int, tokens: int) -> None:
        held = self.held[source]
        past = [array[:, :, :tokens].copy() for array in held.past]
        self.held[target] = Held(past, held.tokens[:tokens])

    def trim(self, slot: int, tokens: int) -> None:
        if tokens < len(self.held[slot].tokens):
            self.copy(slot, slot, tokens)


class ExportRunner:
    def __init__(
        self,
        graph: ExportedGraph,
        layout: CacheLayout,
        context: int,
        *,
        slots: int,
        whole_prompts: bool,
    ) -> None:
        self.context = context
        self._graph = graph
        self._whole_prompts = whole_prompts
        self.cache = ArrayKVCache(graph.empty_past, layout, slots, reusable=not whole_prompts)
        self.vocab_size = self._run_alone(Held(graph.empty_past, [0]), 1).shape[1]
        self.batches = slots > 1 and not whole_prompts and self._padding_is_harmless()

    def forward(self, batch: Batch) -> Logits:
        for span in batch:
            self.cache.trim(span.slot, span.start)
            self.cache.held[span.slot].tokens += span.tokens
        held = self.cache.held
        logits: dict[int, Logits] = {}
        for group in self._groups(batch) if self.batches else ():
            rows = self._run_together([held[slot] for slot in group])
            logits |= zip(group, rows, strict=True)
        for span in batch:
            if span.slot not in logits:
                logits[span.slot] = self._run_alone(held[span.slot], span.logit_rows)
        return np.concatenate([logits[span.slot] for span in batch])

    def _groups(self, batch: Batch) -> Iterator[list[int]]:
        """Decoding slots of like lengths. Padded, a group takes no more than one full context."""
        decoding: list[Span] = [s for s in batch if len(s.tokens) == s.logit_rows == 1 and s.start]
        decoding.sort(key=lambda span: -span.start)
        while decoding:
            count = self.context // (decoding[0].start + 1)
            group, decoding = decoding[:count], decoding[count:]
            if len(group) > 1:
                yield [span.slot for span in group]

    def _run_alone(self, held: Held, logit_rows: int) -> Logits:
        if self._whole_prompts:
            if not logit_rows:
                return np.empty((0, self.vocab_size), np.float32)
            if len(held.tokens) - held.computed > 1:
                held.past = self._graph.empty_past
        new = held.tokens[held.computed :]
        logits, held.past = self._graph.run([new], held.past, [held.computed], logit_rows)
        rows: Logits = logits[0]
        return rows

    def _run_together(self, group: Sequence[Held]) -> Logits:
        lengths = [held.computed for held in group]
        past = [_left_padded(arrays) for arrays in zip(*(h.past for h in group), strict=True)]
        logits, present = self._graph.run([held.tokens[-1:] for held in group], past, lengths, 1)
        for row, (held, length) in enumerate(zip(group, lengths, strict=True)):
            held.past = [array[row : row + 1, :, -length - 1 :].copy() for array in present]
        return logits

    def _padding_is_harmless(self) -> bool:
        """Tried, since nothing in a graph says so. Fused attention, for one, ignores the mask."""
        alone, together = [], []
        for tokens in ([5, 9], [8, 3, 7, 4, 9, 6, 5, 2, 11]):
            held = Held(self._graph.empty_past, tokens[:-1])
            self._run_alone(held, 1)
            together.append(Held(held.past, tokens))
            alone.append(self._run_alone(Held(held.past, tokens), 1))
        try:
            difference = np.abs(self._run_together(together) - alone).max()
        except Exception:  # It takes no batches at all.
            return False
        return bool(
            difference <= np.abs(alone).max() * (4e-3 if self._graph.half_precision else 1e-4)
        )


def _left_padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    _, heads, _, head_dim = arrays[0].shape
    longest = max(array.shape[2] for array in arrays)
    padded = np.zeros((len(arrays), heads, longest, head_dim), arrays[0].dtype)
    for row, array in enumerate(arrays):
        padded[row, :, longest - array.shape[2] :] = array[0]
    return padded
