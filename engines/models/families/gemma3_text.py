"""Gemma 3: a Gemma 2 with QK norm, and five windowed layers, on a RoPE of their own, in six."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from engines.models.description import Attention, QKNorm
from engines.models.families import gemma2


class Config(gemma2.Config):
    CLASSES = ("Gemma3ForCausalLM",)

    vocab_size: PositiveInt = 262208
    num_attention_heads: PositiveInt = 8
    max_position_embeddings: PositiveInt = 131072
    final_logit_softcapping: NonNegativeFloat | None = None
    sliding_window_pattern: PositiveInt = 6
    rope_theta: PositiveFloat = 1e6
    rope_local_base_freq: PositiveFloat = 1e4

    def mixer(self, index: int) -> Attention:
        slides = self.slides(index, by_default=(index + 1) % self.sliding_window_pattern != 0)
        theta = self.rope_local_base_freq if slides else self.rope_theta
        return self.attention(
            bias=self.attention_bias,
            rope=self.rope_by_layer(slides, theta),
            window=self.window(slides),
            qk_norm=QKNorm(self.norm("self_attn.q_norm"), self.norm("self_attn.k_norm")),
            scale=self.query_pre_attn_scalar**-0.5,
        )
