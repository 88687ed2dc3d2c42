"""Gemma 4 12B as it is published."""

from engines.models.families import gemma4_unified_text
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Gemma4UnifiedForConditionalGeneration",)
    TEXT_MODELS = {"gemma4_unified_text": gemma4_unified_text.Config}
