"""GLM-4-0414 and GLM-Z1: a GLM with a norm after each branch too."""

from engines.models.description import Block, Residual
from engines.models.families import glm


class Config(glm.Config):
    CLASSES = ("Glm4ForCausalLM",)

    def block(self, index: int) -> Block:
        norm, mlp = self.norm, self.feed_forward()
        return Block(
            Residual(norm("input_layernorm"), self.mixer(index), norm("post_self_attn_layernorm")),
            Residual(norm("post_attention_layernorm"), mlp, norm("post_mlp_layernorm")),
        )
