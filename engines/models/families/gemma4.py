"""Gemma 4 as it is published."""

from engines.models.families import gemma4_text
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Gemma4ForConditionalGeneration",)
    TEXT_MODELS = {"gemma4_text": gemma4_text.Config}
