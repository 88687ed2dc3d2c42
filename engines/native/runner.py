"""Runs the compiled step. Between its first and last instruction there is no Python."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 type that safetensors asks it for.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from engines.generation.scheduler import STEP_TOKENS
from engines.native.compile import compiled_step
from engines.native.convert import EMBEDDINGS, WEIGHTS
from engines.native.cpu import InstructionSet
from engines.native.kernels.activations import RECORD_BYTES
from engines.native.kernels.attention import PARTS, RUN_TOKENS, partial_size
from engines.native.kernels.step import PARAMETERS
from engines.native.kernels.tasks import COUNTERS
from engines.native.kv_cache import PagedKVCache
from engines.native.layout import Layout, padded
from engines.onnx.fused.architecture import Architecture
from engines.system.machine import default_threads
from engines.types import Batch, Logits


class NativeRunner:
    def __init__(
        self,
        folder: Path,
        model: Architecture,
        bits: int,
        isa: InstructionSet,
        context: int,
        *,
        slots: int,
        threads: int | None,
    ) -> None:
        self.context = context
        self.vocab_size = model.vocab_size
        self.cache = PagedKVCache(model, slots)
        self._threads = threads or default_threads()
        self._helpers = ThreadPoolExecutor(self._threads, "kernel")
        layout = Layout(model, bits)
        reading = self._helpers.submit(_read_weights, folder / WEIGHTS, layout.size)
        self._step = compiled_step(model, bits, isa)
        self._embeddings = safe_open(folder / EMBEDDINGS, "numpy").get_slice("table")
        cos, sin = model.rope.tables(
            model.rope.frequencies(model.head_dim, context), np.arange(context)
        )
        matrices = layout.layer.matrices.values()
        blocks = max(matrix.blocks for matrix in matrices)
        self._arrays: dict[str, NDArray[Any]] = {
            "weights": reading.result(),
            "cos": cos,
            "sin": sin,
            "residual": _floats(STEP_TOKENS * model.hidden_size),
            "packed": _floats(padded(STEP_TOKENS, isa.tile_rows) * blocks * RECORD_BYTES // 4),
            "wide": _floats(STEP_TOKENS * max(matrix.outputs for matrix in matrices)),
            "queries": _floats(STEP_TOKENS * model.heads * model.head_dim),
            "partials": _floats(STEP_TOKENS * model.heads * PARTS * partial_size(model, isa)),
        }
        self._fixed = _addresses(self._arrays) | {"threads": self._threads}

    def forward(self, batch: Batch) -> Logits:
        positions: list[int] = []
        logit_rows: list[int] = []
        runs: list[tuple[int, int, int, int]] = []
        pages: list[int] = []
        self._check(batch)
        residual = self._arrays["residual"].reshape(STEP_TOKENS, -1)
        for row, token in enumerate(token for span in batch for token in span.tokens):
            residual[row] = self._embeddings[token]
        for span in batch:
            first, count = len(positions), len(span.tokens)
            runs += (
                (first + at, min(RUN_TOKENS, count - at), span.start + at, len(pages))
                for at in range(0, count, RUN_TOKENS)
            )
            pages += self.cache.open_for_writing(span.slot, span.start, span.start + count)
            positions += range(span.start, span.start + count)
            logit_rows += range(len(positions) - span.logit_rows, len(positions))
        lists = {"positions": positions, "logit_rows": logit_rows, "runs": runs, "pages": pages}
        arrays = {name: np.array(values, np.int64) for name, values in lists.items()}
        logits = np.empty((len(logit_rows), padded(self.vocab_size)), np.float32)
        counts = {"tokens": len(positions), "run_count": len(runs), "logit_count": len(logit_rows)}
        arrays |= {"counters": np.zeros(COUNTERS, np.int64)}
        given = self._fixed | counts | _addresses(arrays | {"logits": logits})
        arguments = [given[name] for name in PARAMETERS]
        # A helper may be queued though no thread could start, so the step must run in any case.
        with suppress(RuntimeError):
            for _ in range(self._threads - 1):
                self._helpers.submit(self._help, arguments, arrays["counters"])
        self._step.run(*arguments)
        return logits[:, : self.vocab_size]

    def _help(self, arguments: list[int], _counters: NDArray[Any]) -> None:
        """It may start after the step has ended. It then reads the counters, and nothing else."""
        self._step.run(*arguments)

    def _check(self, batch: Batch) -> None:
        """All that would make the kernels step outside their arrays."""
        if sum(len(span.tokens) for span in batch) > STEP_TOKENS:
            raise IndexError(f"a step has at most {STEP_TOKENS} tokens")
        for span in batch:
            count = len(span.tokens)
            if not (0 <= span.start <= self.context - count and 0 <= span.logit_rows <= count):
                raise IndexError("a span lies outside the context, or asks for too many logits")
            if not 0 <= min(span.tokens) <= max(span.tokens) < self.vocab_size:
                raise IndexError("a token is no index into the vocabulary")


def _addresses(arrays: dict[str, NDArray[Any]]) -> dict[str, int]:
    return {name: array.ctypes.data for name, array in arrays.items()}


def _floats(count: int) -> NDArray[np.float32]:
    """Aligned to a page, and committed as it is used."""
    return np.frombuffer(mmap.mmap(-1, 4 * count, flags=mmap.MAP_PRIVATE), np.float32)


def _read_weights(path: Path, size: int) -> NDArray[np.uint8]:
    """Into huge pages: with small ones, each step walks the page tables for all of them."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # The system may have none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    with path.open("rb") as file:
        file.readinto(memory)
    return np.frombuffer(memory, np.uint8)
