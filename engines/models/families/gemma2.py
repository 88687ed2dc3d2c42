"""Gemma 2: norms on both sides, a window in every other layer, and capped scores and logits."""

from dataclasses import replace

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from engines.models.description import Activation, Attention, Block, Head, Residual
from engines.models.families import gemma
from engines.models.family import activation_named


class Config(gemma.Config):
    CLASSES = ("Gemma2ForCausalLM",)

    num_key_value_heads: PositiveInt | None = 4
    hidden_activation: str = "gelu_pytorch_tanh"
    sliding_window: NonNegativeInt | None = 4096
    query_pre_attn_scalar: PositiveFloat = 256
    attn_logit_softcapping: NonNegativeFloat | None = 50
    final_logit_softcapping: NonNegativeFloat | None = 30

    def block(self, index: int) -> Block:
        norm, mlp = self.norm, self.mlp()
        return Block(
            Residual(norm("input_layernorm"), self.mixer(index), norm("post_attention_layernorm")),
            Residual(norm("pre_feedforward_layernorm"), mlp, norm("post_feedforward_layernorm")),
        )

    def mixer(self, index: int) -> Attention:
        return self.attention(
            bias=self.attention_bias,
            window=self.window(self.slides(index, by_default=index % 2 == 0)),
            scale=self.query_pre_attn_scalar**-0.5,
            softcap=self.attn_logit_softcapping,
        )

    def head(self) -> Head:
        return replace(super().head(), softcap=self.final_logit_softcapping)

    def activation(self) -> Activation:
        return activation_named("hidden_activation", self.hidden_activation)
