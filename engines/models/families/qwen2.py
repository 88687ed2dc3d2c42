"""Qwen1.5 to 2.5: biases on queries, keys and values, and windows in the later layers."""

from pydantic import NonNegativeInt, PositiveInt

from engines.models.description import Attention
from engines.models.family import LlamaLike


class Config(LlamaLike):
    CLASSES = ("Qwen2ForCausalLM",)

    num_key_value_heads: PositiveInt | None = 32
    max_position_embeddings: PositiveInt = 32768
    sliding_window: NonNegativeInt | None = 4096
    use_sliding_window: bool = False
    max_window_layers: int = 28

    def mixer(self, index: int) -> Attention:
        slides = self.slides(index, by_default=index >= self.max_window_layers)
        return self.windowed(self.window(slides and self.use_sliding_window))

    def windowed(self, window: int | None) -> Attention:
        return self.attention(bias=True, output_bias=False, window=window)
