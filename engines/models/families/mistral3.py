"""Mistral Small 3.1 and later, and Ministral 3's checkpoints that also see."""

from engines.models.families import ministral3, mistral
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Mistral3ForConditionalGeneration",)
    TEXT_MODELS = {"mistral": mistral.Config, "ministral3": ministral3.Config}
