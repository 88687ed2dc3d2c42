"""Qwen3 with experts, such as 30B-A3B and Qwen3-Coder."""

from pydantic import AliasChoices, Field, PositiveInt

from engines.models.description import Attention, Experts, Residual, Router
from engines.models.families import qwen3


class Config(qwen3.Config):
    CLASSES = ("Qwen3MoeForCausalLM",)

    num_key_value_heads: PositiveInt | None = 4
    head_dim: PositiveInt | None = None
    num_experts: PositiveInt = Field(
        128, validation_alias=AliasChoices("num_experts", "num_local_experts")
    )
    num_experts_per_tok: PositiveInt = 8
    moe_intermediate_size: PositiveInt = 768
    norm_topk_prob: bool = False
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] | None = None

    def mixer(self, index: int) -> Attention:
        return self.windowed(self.window(self.use_sliding_window))

    def second_branch(self, index: int) -> Residual:
        is_dense = index in (self.mlp_only_layers or ()) or (index + 1) % self.decoder_sparse_step
        router = Router(
            "mlp.gate", self.num_experts, self.num_experts_per_tok, normalises=self.norm_topk_prob
        )
        experts = Experts(router, self.expert("mlp.experts", self.moe_intermediate_size))
        return Residual(self.norm("post_attention_layernorm"), self.mlp() if is_dense else experts)
