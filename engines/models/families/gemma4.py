"""Gemma 4 as it is published."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from engines.models.description import Attention, Block, Decoder, ImageTokens, with_attention
from engines.models.encoder import VisionEncoder
from engines.models.families import gemma4_text
from engines.models.vision.gemma4 import Gemma4Vision
from engines.models.wrapper import Wrapper

_MOST_TOKENS = 1120


class Config(Wrapper):
    CLASSES = ("Gemma4ForConditionalGeneration",)
    TEXT_MODELS = {"gemma4_text": gemma4_text.Config}

    def encoder(self, stated: Mapping[str, Any]) -> VisionEncoder:
        return Gemma4Vision.model_validate(stated).encoder(self.text().hidden_size)

    def seeing(self, decoder: Decoder, encoder: VisionEncoder) -> Decoder:
        images = ImageTokens(_MOST_TOKENS, stand_in=self.text_config.get("pad_token_id") or 0)
        if self.text_config.get("use_bidirectional_attention") != "vision":
            return replace(decoder, images=images)
        return replace(decoder, blocks=(*map(_seeing_in_a_window, decoder.blocks),), images=images)


def _seeing_in_a_window(block: Block) -> Block:
    has_window = isinstance(attention := block.mixer.body, Attention) and attention.window
    return with_attention(block, sees_ahead="its image") if has_window else block
