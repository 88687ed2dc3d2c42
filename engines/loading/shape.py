"""The sizes that memory estimates need, from any architecture's config."""

from collections.abc import Mapping
from typing import Any

from engines.types import CacheLayout

_BLOCK_TOKENS = 64
# Their frequencies follow the longest sequence in a batch, so one request would change another.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope", "su")


class Shape:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config.get("text_config") or config

    @property
    def context(self) -> int | None:
        names = "max_position_embeddings n_positions max_seq_len context_length seq_length"
        return self._count(names) or None

    @property
    def kv_heads(self) -> int:
        if self._config.get("multi_query") and not self._config.get("new_decoder_architecture"):
            return 1
        return self._count("num_key_value_heads num_kv_heads") or self._heads

    @property
    def head_dim(self) -> int:
        width = self._count("hidden_size n_embd n_embed d_model")
        return self._count("head_dim qk_head_dim") or width // (self._heads or 1)

    @property
    def rope_depends_on_length(self) -> bool:
        rope = self._config.get("rope_scaling") or self._config.get("rope_parameters") or {}
        kinds = [rope, *(value for value in rope.values() if isinstance(value, dict))]
        return any(k.get("rope_type", k.get("type")) in _LENGTH_DEPENDENT_ROPE for k in kinds)

    def cache_layout(self, value_bytes: int) -> CacheLayout:
        """Counts every layer in full: too much for windowed and recurrent ones."""
        layers = self._count("num_hidden_layers n_layer n_layers num_layers")
        token_bytes = 2 * layers * self.kv_heads * self.head_dim * value_bytes
        return CacheLayout(_BLOCK_TOKENS, _BLOCK_TOKENS * max(1, token_bytes))

    @property
    def _heads(self) -> int:
        return self._count("num_attention_heads n_head n_heads attention_heads")

    def _count(self, names: str) -> int:
        """The first of a size's spellings that is stated, else 0. A list has one for each layer."""
        for value in map(self._config.get, names.split()):
            count = max(value, default=0) if isinstance(value, list) else value
            if isinstance(count, int) and count > 0:
                return count
        return 0
