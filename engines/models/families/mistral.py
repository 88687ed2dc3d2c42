"""Mistral 7B, Nemo and Small. With `layer_types`, it is a Ministral."""

from pydantic import NonNegativeInt, PositiveInt

from engines.models.description import Attention
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("MistralForCausalLM", "MinistralForCausalLM")

    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131072
    sliding_window: NonNegativeInt | None = 4096

    def mixer(self, index: int) -> Attention:
        return self.attention(window=self.window(self.slides(index, by_default=True)))
