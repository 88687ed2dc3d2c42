"""Granite 3 with experts."""

from pydantic import NonNegativeInt

from engines.models.description import Experts, Naming, Router
from engines.models.families import granite


class Config(granite.Config):
    CLASSES = ("GraniteMoeForCausalLM",)

    num_local_experts: NonNegativeInt = 8
    num_experts_per_tok: NonNegativeInt = 2

    def feed_forward(self) -> Experts:
        return Experts(
            Router("block_sparse_moe.router", self.num_local_experts, self.num_experts_per_tok),
            self.expert("block_sparse_moe.experts", self.intermediate_size),
        )

    def naming(self) -> Naming:
        published = (
            (r"moe\.input_linear\.", "moe.experts.gate_up_proj."),
            (r"moe\.output_linear\.", "moe.experts.down_proj."),
            (r"\.router\.layer\.", ".router."),
        )
        return Naming(renamed=published)
