"""GLM-4 9B and GLM-Edge: a fused MLP, and interleaved RoPE on half of each head."""

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import Attention, GatedMLP
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("GlmForCausalLM",)
    HAS_PARTIAL_ROPE = True

    num_key_value_heads: PositiveInt | None = 2
    head_dim: PositiveInt | None = 128
    max_position_embeddings: PositiveInt = 131072
    rms_norm_eps: PositiveFloat = 1.5625e-7
    partial_rotary_factor: float | None = 0.5
    attention_bias: bool = True

    def feed_forward(self) -> GatedMLP:
        return self.mlp(fused=True)

    def mixer(self, index: int) -> Attention:
        rope = self.rope(interleaved=True)
        return self.attention(bias=self.attention_bias, output_bias=False, rope=rope)
