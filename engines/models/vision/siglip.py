"""SigLIP: a plain transformer over a square of patches, with learned positions."""

from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from engines.models.description import (
    MLP,
    Attention,
    Block,
    Heads,
    LayerNorm,
    Naming,
    Residual,
    linear,
)
from engines.models.encoder import Merger, Patches, Places, VisionEncoder
from engines.models.family import activation_named

_NAMING = Naming(
    "vision.encoder.layers.{}.",
    unread=(r"^(?!vision\.|projector\.)", r"^vision\.head\.", r"\.position_ids$"),
    renamed=(
        (r"^(model\.)?(vision_tower\.vision_model|vision_tower|vision_model)\.", "vision."),
        (r"^(model\.)?(multi_modal_projector|connector)\.", "projector."),
    ),
)


class Siglip(BaseModel, defer_build=True):
    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    num_channels: Literal[3] = 3
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    hidden_act: str = "gelu_pytorch_tanh"
    layer_norm_eps: PositiveFloat = 1e-6

    @property
    def side(self) -> int:
        """In patches."""
        return self.image_size // self.patch_size

    @property
    def last_norm(self) -> LayerNorm:
        return self._norm("vision.post_layernorm")

    def encoder(self, merger: Merger, merged_side: int, out_width: int) -> VisionEncoder:
        return VisionEncoder(
            self.hidden_size,
            out_width,
            Patches("vision.embeddings.patch_embedding", self.patch_size),
            Places("vision.embeddings.position_embedding", self.side),
            (self._block(),) * self.num_hidden_layers,
            merged_side,
            merger,
            _NAMING,
        )

    def _block(self) -> Block:
        count = self.num_attention_heads
        attention = Attention(
            Heads(count, count, self.hidden_size // count),
            linear(*(f"self_attn.{part}_proj" for part in "qkv"), bias=True),
            linear("self_attn.out_proj", bias=True),
            rope=None,
            sees_ahead="its text",
        )
        up, down = (linear(f"mlp.fc{n}", bias=True) for n in (1, 2))
        mlp = MLP(self.intermediate_size, activation_named("hidden_act", self.hidden_act), up, down)
        return Block(
            Residual(self._norm("layer_norm1"), attention), Residual(self._norm("layer_norm2"), mlp)
        )

    def _norm(self, name: str) -> LayerNorm:
        return LayerNorm(name, self.layer_norm_eps)
