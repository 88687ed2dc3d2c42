"""Mixtral: a Mistral with experts."""

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import Attention, Experts, Naming, Router
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("MixtralForCausalLM",)

    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131072
    rms_norm_eps: PositiveFloat = 1e-5
    rope_theta: PositiveFloat = 1e6
    num_local_experts: PositiveInt = 8
    num_experts_per_tok: PositiveInt = 2

    def mixer(self, index: int) -> Attention:
        return self.attention(window=self.window())

    def feed_forward(self) -> Experts:
        return Experts(
            Router("mlp.gate", self.num_local_experts, self.num_experts_per_tok),
            self.expert("mlp.experts", self.intermediate_size, ("w1", "w3", "w2")),
        )

    def naming(self) -> Naming:
        return Naming(renamed=((r"\.block_sparse_moe\.", ".mlp."),))
