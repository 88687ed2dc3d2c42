"""Qwen3-VL with experts."""

from pydantic import AliasChoices, Field, PositiveFloat, PositiveInt

from engines.models.families import qwen3_moe, qwen3_vl


class _Text(qwen3_moe.Config):
    num_key_value_heads: PositiveInt | None = 16
    max_position_embeddings: PositiveInt = 128000
    rope_theta: PositiveFloat = 500000
    num_experts: PositiveInt = Field(
        60, validation_alias=AliasChoices("num_experts", "num_local_experts")
    )
    num_experts_per_tok: PositiveInt = 4
    moe_intermediate_size: PositiveInt = 1408
    tie_word_embeddings: bool = True
    norm_topk_prob: bool = True


class Config(qwen3_vl.Config):
    CLASSES = ("Qwen3VLMoeForConditionalGeneration",)
    TEXT_MODELS = {"qwen3_vl_moe_text": _Text}
