"""Gemma 4 12B: a Gemma 4 with no embeddings for its layers."""

from pydantic import NonNegativeInt, PositiveInt

from engines.models.families import gemma4_text


class Config(gemma4_text.Config):
    CLASSES = ("Gemma4UnifiedForCausalLM",)

    max_position_embeddings: PositiveInt = 262144
    sliding_window: NonNegativeInt | None = 1024
    hidden_size_per_layer_input: NonNegativeInt = 0
