"""Mistral 7B, Nemo and Small. With `layer_types`, it is a Ministral."""

from pydantic import NonNegativeInt, PositiveInt

from engines.models.description import Block, Residual
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("MistralForCausalLM", "MinistralForCausalLM")

    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131072
    sliding_window: NonNegativeInt | None = 4096

    def block(self, index: int) -> Block:
        attention = self.attention(window=self.window(self.slides(index, by_default=True)))
        return Block(
            Residual(self.norm("input_layernorm"), attention),
            Residual(self.norm("post_attention_layernorm"), self.mlp()),
        )
