"""Qwen3-Next: as Qwen3.5 with experts, but a delta net's inputs are stored head by head."""

from dataclasses import replace

from pydantic import PositiveInt

from engines.models.description import Linear, Residual, Router
from engines.models.families import qwen3_5_moe_text


class Config(qwen3_5_moe_text.Config):
    CLASSES = ("Qwen3NextForCausalLM",)

    num_experts: PositiveInt = 512
    num_experts_per_tok: PositiveInt = 10
    norm_topk_prob: bool = True
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] | None = None

    def delta_net_input(self) -> Linear:
        names = ("linear_attn.in_proj_qkvz", "linear_attn.in_proj_ba")
        return Linear(names, holds=(4, 2), groups=(self.linear_num_key_heads,) * 2)

    def second_branch(self, index: int) -> Residual:
        if index in (self.mlp_only_layers or ()) or (index + 1) % self.decoder_sparse_step:
            return Residual(self.norm("post_attention_layernorm"), self.mlp())
        return super().second_branch(index)

    def router(self) -> Router:
        return replace(super().router(), normalises=self.norm_topk_prob)
