"""Runs the fused graph on ONNX Runtime, which updates the cache in place."""

import math
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from engines.onnx.fused.architecture import Architecture
from engines.onnx.session import open_session, session_options
from engines.options import CPU_PROVIDER
from engines.system.buffers import PAGE_BYTES, Reserved
from engines.types import STEP_TOKENS, Batch, CacheLayout, KVCache, Logits
from engines.weights.conversion import Conversion
from engines.weights.tables import Table

_FLOAT_BYTES = 4

GRAPH, WEIGHTS, EMBEDDING = "model.onnx", "model.weights", "model.embed_tokens"


def cache_layout(model: Architecture) -> CacheLayout:
    """A block is the fewest positions that fill whole pages in each head."""
    position_bytes = model.head_dim * _FLOAT_BYTES
    block_tokens = PAGE_BYTES // math.gcd(PAGE_BYTES, position_bytes)
    heads = 2 * len(model.layers) * model.kv_heads
    return CacheLayout(block_tokens, block_tokens * position_bytes * heads)


class MappedKVCache(KVCache):
    """Two arrays for each layer, of shape [slots, kv_heads, capacity, head_dim].

    They lie in plain mapped memory, so that only the pages in use are committed.
    """

    reusable = True

    def __init__(self, model: Architecture, slots: int, positions: int) -> None:
        self.layout = cache_layout(model)
        self.slots = slots
        self.capacity = self._whole_blocks(positions)
        self._heads = model.kv_heads
        self._position_bytes = model.head_dim * _FLOAT_BYTES
        shape = (slots, model.kv_heads, self.capacity, model.head_dim)
        size = math.prod(shape) * _FLOAT_BYTES
        self._maps = [Reserved(size) for _ in range(2 * len(model.layers))]
        self.arrays = [memory.bytes.view(np.float32).reshape(shape) for memory in self._maps]

    def copy(self, source: int, target: int, tokens: int) -> None:
        for array in self.arrays:
            array[target, :, :tokens] = array[source, :, :tokens]

    def trim(self, slot: int, tokens: int) -> None:
        head_bytes = self.capacity * self._position_bytes
        kept = self._whole_blocks(tokens) * self._position_bytes
        for memory in self._maps:
            for head in range(slot * self._heads, (slot + 1) * self._heads):
                memory.release(head * head_bytes + kept, (head + 1) * head_bytes)

    def _whole_blocks(self, tokens: int) -> int:
        return tokens + -tokens % self.layout.block_tokens


class FusedRunner:
    def __init__(
        self,
        conversion: Conversion,
        model: Architecture,
        context: int,
        *,
        slots: int,
        threads: int | None,
    ) -> None:
        self.context = context
        self.vocab_size = model.vocab_size
        options = session_options(threads)
        # The graph is fused already.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name in (GRAPH, WEIGHTS):  # The runtime reads them by itself.
            conversion.open(name).read_all(None)
        self._embedding = Table(conversion, EMBEDDING, (model.vocab_size, model.hidden_size))
        self._session = open_session(conversion.folder / GRAPH, options, [CPU_PROVIDER])
        # Attention wants room for the step's longest span behind every slot's end.
        self.cache = MappedKVCache(model, slots, context + STEP_TOKENS)
        self._binding = self._session.io_binding()
        frequencies = model.rope.frequencies(model.head_dim)
        self._tables = model.rope.tables(frequencies, np.arange(self.cache.capacity))
        for name, table in zip(("cos", "sin"), self._tables, strict=True):
            self._binding.bind_cpu_input(name, table)
        self._bound_slots = range(0)

    def forward(self, batch: Batch) -> Logits:
        slots = range(min(span.slot for span in batch), max(span.slot for span in batch) + 1)
        if slots != self._bound_slots:
            self._bind_cache(slots)
        tokens = [token for span in batch for token in span.tokens]
        inputs = _pack(batch, slots) | {"embeddings": self._embedding[tokens]}
        for name, array in inputs.items():
            self._binding.bind_cpu_input(name, array)
        logits = np.empty((len(inputs["logit_index"]), self.vocab_size), np.float32)
        self._binding.bind_output("logits", *_address_of(logits))
        self._session.run_with_iobinding(self._binding)
        return logits

    def _bind_cache(self, slots: range) -> None:
        """Show attention only these slots: it pads each one that it sees to the longest span."""
        for index, array in enumerate(self.cache.arrays):
            address = _address_of(array[slots.start : slots.stop])
            self._binding.bind_input(f"past.{index}", *address)
            self._binding.bind_output(f"present.{index}", *address)
        self._bound_slots = slots


def _address_of(array: NDArray[np.float32]) -> tuple[Any, ...]:
    return "cpu", 0, np.float32, array.shape, array.ctypes.data


def _pack(batch: Batch, slots: range) -> dict[str, NDArray[Any]]:
    """The graph's inputs. A slot without a span gets length 0, which leaves its cache alone."""
    pad_index = np.zeros((len(slots), max(len(span.tokens) for span in batch)), np.int64)
    span_lengths = np.zeros(len(slots), np.int32)
    last_positions = np.zeros(len(slots), np.int32)
    unpad_index: list[tuple[int, int]] = []
    logit_index: list[int] = []
    for span in batch:
        row, length = span.slot - slots.start, len(span.tokens)
        span_lengths[row] = length
        last_positions[row] = span.start + length - 1
        pad_index[row, :length] = range(len(unpad_index), len(unpad_index) + length)
        unpad_index += ((row, column) for column in range(length))
        logit_index += range(len(unpad_index) - span.logit_rows, len(unpad_index))
    return {
        "pad_index": pad_index,
        "unpad_index": np.array(unpad_index, np.int64),
        "logit_index": np.array(logit_index, np.int64),
        "span_lengths": span_lengths,
        "last_positions": last_positions,
        "longest": np.array([last_positions.max() + 1], np.int32),
    }
