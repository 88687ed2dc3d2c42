"""Phi-3, 3.5 and 4: a Llama with fused projections, and LongRoPE on some or all of each head."""

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import Attention, GatedMLP, linear
from engines.models.family import LlamaLike

_OLDER_NAMES_OF_LONGROPE = ("su", "yarn")


class Config(LlamaLike):
    CLASSES = ("Phi3ForCausalLM",)
    HAS_PARTIAL_ROPE = True

    max_position_embeddings: PositiveInt = 4096
    original_max_position_embeddings: PositiveInt | None = 4096
    rms_norm_eps: PositiveFloat = 1e-5

    def mixer(self, index: int) -> Attention:
        stated = self.rope_scaling or self.rope_parameters or {}
        kind = stated.get("rope_type", stated.get("type"))
        return self.attention(
            qkv=linear("self_attn.qkv_proj"),
            rope=self.rope(rope_type="longrope" if kind in _OLDER_NAMES_OF_LONGROPE else kind),
            window=self.window(),
        )

    def feed_forward(self) -> GatedMLP:
        return self.mlp(fused=True)
