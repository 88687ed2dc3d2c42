"""Someone else's decoder graph, called in whatever way its own inputs ask for."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.models.config import ModelConfig
from engines.onnx.export.files import watched
from engines.onnx.session import open_session, session_options
from engines.options import ModelSpec
from engines.types import Logits

Past = list[NDArray[Any]]
"""For each of the graph's cache inputs, an array of [rows, kv_heads, positions, head_dim]."""

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(bool)": np.bool_,
}
_CACHE_INPUT = re.compile(r"past_key_values(\.\d+\.(?:key|value))")
_OTHER_INPUTS = {
    *("input_ids", "attention_mask", "position_ids", "cache_position"),
    *("use_cache_branch", "num_logits_to_keep"),
}


class ExportedGraph:
    def __init__(self, path: Path, config: ModelConfig, spec: ModelSpec) -> None:
        options = session_options(spec.threads)
        # The cache is a new size at every step, and an arena would keep each size's memory.
        options.enable_cpu_mem_arena = False
        self._check_weights = watched(path)
        self._session = open_session(path, options, spec.providers)
        inputs = {node.name: node for node in self._session.get_inputs()}
        cache = {name: match for name in inputs if (match := _CACHE_INPUT.fullmatch(name))}
        self._outputs = ["logits", *(f"present{match[1]}" for match in cache.values())]
        outputs = [node.name for node in self._session.get_outputs()]
        for name, node in inputs.items():
            known = len(node.shape) == 4 if name in cache else name in _OTHER_INPUTS
            if not known or node.type not in _TYPES:
                raise UnsupportedModelError(
                    f"{path.name} asks for {name} as {node.type} {node.shape}, which we cannot give"
                )
        if absent := {"input_ids", *self._outputs} - {*inputs, *outputs}:
            raise UnsupportedModelError(f"{path.name} is no decoder: it has no {min(absent)}")
        self._types = {name: _TYPES[node.type] for name, node in inputs.items()}
        self._cache_names = list(cache)
        self.empty_past: Past = [_empty(inputs[name], config) for name in cache]
        # A merged decoder's branch with a past takes one token.
        self.needs_whole_prompts = "use_cache_branch" in inputs or not cache
        self.half_precision = np.float16 in self._types.values()

    def run(
        self, tokens: Sequence[Sequence[int]], past: Past, lengths: Sequence[int], logit_rows: int
    ) -> tuple[Logits, Past]:
        """`lengths` says how much of each row's past is real. Padding comes before that."""
        new, longest = len(tokens[0]), max(lengths)
        real = np.array(lengths)[:, None]
        offered = {
            "input_ids": tokens,
            "attention_mask": np.arange(longest + new) >= longest - real,
            "position_ids": real + np.arange(new),
            "cache_position": longest + np.arange(new),
            "use_cache_branch": [longest > 0],
            "num_logits_to_keep": max(1, logit_rows),
        } | dict(zip(self._cache_names, past, strict=True))
        feed: dict[str, Any] = {n: np.asarray(offered[n], kind) for n, kind in self._types.items()}
        self._check_weights()
        logits, *present = self._session.run(self._outputs, feed)
        if logits.shape[1] < logit_rows or any(p.shape[2] != longest + new for p in present):
            raise UnsupportedModelError("the export drops positions from its logits or its cache")
        return logits[:, logits.shape[1] - logit_rows :].astype(np.float32), present


def _empty(node: Any, config: ModelConfig) -> NDArray[Any]:
    """Where the graph leaves a size open, config.json has it."""
    _, heads, _, head_dim = (size if isinstance(size, int) else None for size in node.shape)
    return np.empty(
        (1, heads or config.kv_heads, 0, head_dim or config.head_dim), _TYPES[node.type]
    )
