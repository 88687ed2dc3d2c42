"""What config.json says of any model, whichever engine runs it.

transformers' own config classes are no help here, since importing one imports torch.
"""

import re
from collections.abc import Mapping
from typing import Any

from engines.types import CacheLayout

_BLOCK_TOKENS = 64
_DTYPE_KEYS = ("dtype", "torch_dtype")
# Their frequencies follow the longest sequence in a batch, so one request would change another.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope", "su")


def end_ids_in(stated: Mapping[str, Any]) -> set[int]:
    named = stated.get("eos_token_id")
    return {i for i in (named if isinstance(named, list) else [named]) if isinstance(i, int)}


class ModelConfig:
    def __init__(self, stated: Mapping[str, Any]) -> None:
        self.stated = stated
        """For the model's family to read."""
        self._text = stated.get("text_config") or stated
        self.model_type = str(stated.get("model_type"))
        self.classes = [str(name) for name in stated.get("architectures") or ()]
        self.own_code: Mapping[str, Any] = stated.get("auto_map") or {}
        """By the class of transformers that it stands in for."""
        self.end_ids = end_ids_in(stated) or end_ids_in(self._text)

    @property
    def drafter_kind(self) -> str | None:
        """If it reads another model's hidden states, and is no model by itself."""
        if self.model_type in ("gemma4_assistant", "gemma4_unified_assistant"):
            return "assistant"
        names = f"{self.model_type} {self.classes}".lower()
        if re.search("dflash|dspark|muse_glimmer_assistant", names):
            return "dflash"
        return "eagle3" if "eagle3" in names or "draft_vocab_size" in self.stated else None

    @property
    def is_bare_encoder(self) -> bool:
        has_no_head = any(re.fullmatch(r"(?!.*LMHead).*Model", name) for name in self.classes)
        return has_no_head and not (self.own_code or self.stated.get("is_encoder_decoder"))

    @property
    def classifies(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.classes)

    @property
    def labels(self) -> int:
        return len(self.stated.get("id2label") or ()) or self._count("num_labels") or 2

    @property
    def writes_text(self) -> bool:
        """transformers would run an encoder such as BERT too, and write nonsense."""
        generates = re.search("CausalLM|LMHead|Generation", f"{self.classes} {self.own_code}")
        looks_ahead = (
            self.stated.get("use_bidirectional_attention") is True
            or self.stated.get("is_causal") is False
            or self.stated.get("is_encoder_decoder")
        )
        return not looks_ahead and bool(generates or not self.classes)

    @property
    def quantization(self) -> str | None:
        """The method, if the weights are stored quantised."""
        if stated := self.stated.get("quantization_config"):
            return str(stated.get("quant_method", "quantization_config"))
        return None

    @property
    def stored_bytes(self) -> int:
        """Of one weight."""
        named = [part.get(key) for part in (self.stated, self._text) for key in _DTYPE_KEYS]
        return 2 if "16" in str(next(filter(None, named), "")) or self.quantization else 4

    @property
    def context(self) -> int | None:
        names = "max_position_embeddings n_positions max_seq_len context_length seq_length"
        stated, rope = self._count(names), self._rope
        # Qwen's model cards add YaRN, and leave max_position_embeddings as it was.
        if rope.get("rope_type", rope.get("type")) == "yarn":
            factor, original = rope.get("factor"), rope.get("original_max_position_embeddings")
            if isinstance(factor, int | float) and isinstance(original, int):
                return max(stated, int(factor * original))
        return stated or None

    @property
    def kv_heads(self) -> int:
        if self._text.get("multi_query") and not self._text.get("new_decoder_architecture"):
            return 1
        return self._count("num_key_value_heads num_kv_heads") or self._heads

    @property
    def width(self) -> int:
        return self._count("hidden_size n_embd n_embed d_model")

    @property
    def head_dim(self) -> int:
        return self._count("head_dim qk_head_dim") or self.width // (self._heads or 1)

    @property
    def rope_depends_on_length(self) -> bool:
        kinds = [self._rope, *(value for value in self._rope.values() if isinstance(value, dict))]
        return any(k.get("rope_type", k.get("type")) in _LENGTH_DEPENDENT_ROPE for k in kinds)

    def cache_layout(self, value_bytes: int) -> CacheLayout:
        """Counts every layer in full: too much for windowed and recurrent ones."""
        layers = self._count("num_hidden_layers n_layer n_layers num_layers")
        token_bytes = 2 * layers * self.kv_heads * self.head_dim * value_bytes
        return CacheLayout(_BLOCK_TOKENS, _BLOCK_TOKENS * max(1, token_bytes))

    @property
    def _rope(self) -> Mapping[str, Any]:
        stated = self._text.get("rope_scaling") or self._text.get("rope_parameters")
        return stated if isinstance(stated, dict) else {}

    @property
    def _heads(self) -> int:
        return self._count("num_attention_heads n_head n_heads attention_heads")

    def _count(self, names: str) -> int:
        """The first of a size's spellings that is stated, else 0. A list has one for each layer."""
        for value in map(self._text.get, names.split()):
            count = max(value, default=0) if isinstance(value, list) else value
            if isinstance(count, int) and count > 0:
                return count
        return 0
