"""SmolVLM2, which is an Idefics3 by another name."""

from engines.models.families import idefics3


class Config(idefics3.Config):
    CLASSES = ("SmolVLMForConditionalGeneration",)
