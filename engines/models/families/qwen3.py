"""Qwen3: a Qwen2 that normalises each head's query and key."""

from pydantic import PositiveInt

from engines.models.description import Attention, QKNorm
from engines.models.families import qwen2


class Config(qwen2.Config):
    CLASSES = ("Qwen3ForCausalLM",)

    head_dim: PositiveInt | None = 128
    attention_bias: bool = False

    def windowed(self, window: int | None) -> Attention:
        qk_norm = QKNorm(self.norm("self_attn.q_norm"), self.norm("self_attn.k_norm"))
        return self.attention(bias=self.attention_bias, window=window, qk_norm=qk_norm)
