"""Llama 1 to 3.3, SmolLM and SmolLM2."""

from engines.models.description import Block, Residual
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("LlamaForCausalLM",)

    attention_bias: bool = False
    mlp_bias: bool = False

    def block(self, index: int) -> Block:
        return Block(
            Residual(self.norm("input_layernorm"), self.attention(bias=self.attention_bias)),
            Residual(self.norm("post_attention_layernorm"), self.mlp(bias=self.mlp_bias)),
        )
