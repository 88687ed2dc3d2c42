"""Llama 1 to 3.3, SmolLM and SmolLM2."""

from engines.models.description import Attention, GatedMLP
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("LlamaForCausalLM",)

    attention_bias: bool = False
    mlp_bias: bool = False

    def mixer(self, index: int) -> Attention:
        return self.attention(bias=self.attention_bias)

    def feed_forward(self) -> GatedMLP:
        return self.mlp(bias=self.mlp_bias)
