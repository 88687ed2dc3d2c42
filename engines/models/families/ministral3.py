"""Ministral 3: a Mistral whose queries grow with their position."""

from pydantic import BaseModel, PositiveFloat, PositiveInt

from engines.errors import UnsupportedModelError
from engines.models.description import Attention, QueryGrowth
from engines.models.family import LlamaLike


class _Growth(BaseModel):
    llama_4_scaling_beta: float
    original_max_position_embeddings: PositiveInt


class Config(LlamaLike):
    CLASSES = ("Ministral3ForCausalLM",)

    num_key_value_heads: PositiveInt | None = 8
    head_dim: PositiveInt | None = 128
    max_position_embeddings: PositiveInt = 262144
    rms_norm_eps: PositiveFloat = 1e-5

    def mixer(self, index: int) -> Attention:
        if not (stated := self.rope_scaling or self.rope_parameters):
            raise UnsupportedModelError("its config.json has no rope_parameters")
        growth = _Growth.model_validate(stated)
        return self.attention(
            window=self.window(),
            query_growth=QueryGrowth(
                growth.llama_4_scaling_beta, growth.original_max_position_embeddings
            ),
        )
