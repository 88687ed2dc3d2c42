"""Gemma 1 and CodeGemma: a scaled embedding, GELU, and gains that are stored less one."""

from pydantic import PositiveInt

from engines.models.description import (
    Activation,
    Attention,
    Embedding,
    RMSNorm,
)
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("GemmaForCausalLM",)

    num_key_value_heads: PositiveInt | None = 16
    head_dim: PositiveInt | None = 256
    max_position_embeddings: PositiveInt = 8192
    hidden_act: str = "gelu_pytorch_tanh"
    tie_word_embeddings: bool = True
    attention_bias: bool = False

    def embedding(self) -> Embedding:
        return Embedding(scale=self.hidden_size**0.5)

    def mixer(self, index: int) -> Attention:
        return self.attention(bias=self.attention_bias)

    def norm(self, name: str) -> RMSNorm:
        return RMSNorm(name, self.rms_norm_eps, gain_offset=1)

    def activation(self) -> Activation:
        # The published files say gelu, and the models were trained with its approximation.
        return "gelu_tanh" if self.hidden_act == "gelu" else super().activation()
