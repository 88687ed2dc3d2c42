"""Qwen3-VL: an image's tokens turn by their rows and columns, and early layers get more of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from engines.models.description import Attention, Decoder, ImageTokens
from engines.models.encoder import VisionEncoder
from engines.models.families import qwen3
from engines.models.family import LlamaLike
from engines.models.vision.qwen import QwenVision
from engines.models.wrapper import Wrapper

_MOST_TOKENS = 16384


class _Text(qwen3.Config):
    max_position_embeddings: PositiveInt = 128000
    rope_theta: PositiveFloat = 500000


class Config(Wrapper):
    CLASSES = ("Qwen3VLForConditionalGeneration",)
    TEXT_MODELS: ClassVar[Mapping[str, type[LlamaLike]]] = {"qwen3_vl_text": _Text}
    SECTIONS: ClassVar[tuple[int, ...]] = (24, 20, 20)
    """How many of RoPE's frequencies are for time, for rows and for columns."""

    tie_word_embeddings: bool | None = False

    def encoder(self, stated: Mapping[str, Any]) -> VisionEncoder:
        return QwenVision.model_validate(stated).encoder(self.text().hidden_size)

    def seeing(self, decoder: Decoder, encoder: VisionEncoder) -> Decoder:
        text, mixers = self.text(), (block.mixer.body for block in decoder.blocks)
        stated = text.rope_scaling or text.rope_parameters or {}
        sections = stated.get("mrope_section") or self.SECTIONS
        pairs = max(
            (m.rope.dims(m.heads.dim) // 2 for m in mixers if isinstance(m, Attention) and m.rope),
            default=0,
        )
        axes = (n % 3 if n < 3 * sections[n % 3] else 0 for n in range(pairs))
        images = ImageTokens(_MOST_TOKENS, later_features=len(encoder.early_mergers), axes=(*axes,))
        return replace(decoder, images=images)
