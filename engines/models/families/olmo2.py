"""OLMo 2: norms after each branch and not before, and on all queries and all keys together."""

from pydantic import PositiveFloat

from engines.models.description import Attention, Block, QKNorm, Residual
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("Olmo2ForCausalLM",)

    rms_norm_eps: PositiveFloat = 1e-5
    attention_bias: bool = False

    def block(self, index: int) -> Block:
        return Block(
            Residual(None, self.mixer(index), self.norm("post_attention_layernorm")),
            Residual(None, self.mlp(), self.norm("post_feedforward_layernorm")),
        )

    def mixer(self, index: int) -> Attention:
        return self.attention(bias=self.attention_bias, qk_norm=self.qk_norm())

    def qk_norm(self) -> QKNorm:
        query, key = self.norm("self_attn.q_norm"), self.norm("self_attn.k_norm")
        return QKNorm(query, key, across_heads=True)
