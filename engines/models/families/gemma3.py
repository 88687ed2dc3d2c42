"""Gemma 3 from 4B up."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import PositiveInt

from engines.models.description import Decoder, ImageTokens, RMSNorm, linear, with_attention
from engines.models.encoder import Merger, VisionEncoder
from engines.models.families import gemma3_text
from engines.models.vision.siglip import Siglip
from engines.models.wrapper import Wrapper


class Config(Wrapper):
    CLASSES = ("Gemma3ForConditionalGeneration",)
    TEXT_MODELS = {"gemma3_text": gemma3_text.Config}

    mm_tokens_per_image: PositiveInt = 256

    def encoder(self, stated: Mapping[str, Any]) -> VisionEncoder:
        siglip = Siglip.model_validate(stated)
        merger = Merger(
            linear("projector.mm_input_projection_weight", transposed=True),
            siglip.last_norm,
            averages=True,
            token_norm=RMSNorm("projector.mm_soft_emb_norm", siglip.layer_norm_eps, gain_offset=1),
        )
        merged_side = siglip.side // math.isqrt(self.mm_tokens_per_image)
        return siglip.encoder(merger, merged_side, self.text().hidden_size)

    def seeing(self, decoder: Decoder, encoder: VisionEncoder) -> Decoder:
        blocks = (with_attention(block, sees_ahead="its image") for block in decoder.blocks)
        return replace(decoder, blocks=(*blocks,), images=ImageTokens(self.mm_tokens_per_image))
