"""A checkpoint that holds a text model beside encoders of images or sound, which stay unread."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from engines.errors import UnsupportedModelError
from engines.models.description import Decoder
from engines.models.family import Family

_RENAMED = (
    (r"^(model\.language_model|language_model\.model)\.", "model."),
    (r"^language_model\.lm_head\.", "lm_head."),
)
_ENCODERS = (
    r"^(model\.)?(visual|(vision|audio)_(tower|embedder)|embed_(vision|audio)"
    r"|multi_modal_projector)\."
)


class Wrapper(Family):
    TEXT_MODELS: ClassVar[Mapping[str, type[Family]]]
    """By their `model_type`. The first is the default."""

    text_config: dict[str, Any]
    tie_word_embeddings: bool | None = True

    def describe(self) -> Decoder:
        kind = self.text_config.get("model_type", next(iter(self.TEXT_MODELS)))
        if kind not in self.TEXT_MODELS:
            raise UnsupportedModelError.feature(f"a text model of the type {kind}")
        tying = {"tie_word_embeddings": True} if self.tie_word_embeddings else {}
        decoder = self.TEXT_MODELS[kind].model_validate(self.text_config | tying).describe()
        naming = decoder.naming
        naming = replace(
            naming, renamed=_RENAMED + naming.renamed, unread=(_ENCODERS, *naming.unread)
        )
        return replace(decoder, naming=naming)
