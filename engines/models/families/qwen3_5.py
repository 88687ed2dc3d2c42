"""Qwen3.5 and later, as they are published."""

from engines.models.families import qwen3_5_text
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Qwen3_5ForConditionalGeneration",)
    TEXT_MODELS = {"qwen3_5_text": qwen3_5_text.Config}

    tie_word_embeddings: bool | None = False
