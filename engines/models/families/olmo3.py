"""OLMo 3: an OLMo 2 with a window in three layers of four, where RoPE is not scaled."""

from pydantic import NonNegativeInt, PositiveFloat

from engines.models.description import Attention
from engines.models.families import olmo2


class Config(olmo2.Config):
    CLASSES = ("Olmo3ForCausalLM",)

    sliding_window: NonNegativeInt | None = 4096
    rope_theta: PositiveFloat = 5e5

    def mixer(self, index: int) -> Attention:
        slides = self.slides(index, by_default=(index + 1) % 4 != 0)
        return self.attention(
            bias=self.attention_bias,
            rope=self.rope_by_layer(slides, self.rope_theta),
            window=self.window(slides),
            qk_norm=self.qk_norm(),
        )
