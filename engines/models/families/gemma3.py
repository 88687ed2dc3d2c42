"""Gemma 3 from 4B up."""

from engines.models.families import gemma3_text
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Gemma3ForConditionalGeneration",)
    TEXT_MODELS = {"gemma3_text": gemma3_text.Config}
