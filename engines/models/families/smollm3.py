"""SmolLM3: a Llama in which some layers have no positions."""

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import Attention, GatedMLP
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("SmolLM3ForCausalLM",)

    num_key_value_heads: PositiveInt | None = 4
    max_position_embeddings: PositiveInt = 32768
    rope_theta: PositiveFloat = 2e6
    tie_word_embeddings: bool = True
    attention_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    no_rope_layers: list[int] | None = None
    """Despite the name, 1 for a layer that has RoPE."""
    no_rope_layer_interval: PositiveInt = 4

    def mixer(self, index: int) -> Attention:
        has_rope = (index + 1) % self.no_rope_layer_interval
        if self.no_rope_layers:
            has_rope = self.of_layer("no_rope_layers", index)
        slides = self.use_sliding_window and self.slides(index, by_default=not has_rope)
        return self.attention(
            bias=self.attention_bias,
            rope=self.rope() if has_rope else None,
            window=self.window(slides),
        )

    def feed_forward(self) -> GatedMLP:
        return self.mlp(bias=self.mlp_bias)
