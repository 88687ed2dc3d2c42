"""DFlash: Qwen3's layers fill in a masked block. Their keys come from the model's hidden states."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from engines.errors import UnsupportedModelError
from engines.models import drafter as d
from engines.models.description import Activations, Attention, Decoder, Naming, linear
from engines.models.families import qwen3
from engines.types import STEP_TOKENS

_RENAMED = ((r"^(model|encoder)\.", ""), (r"^output_norm_enc\.", "hidden_norm."))
_OF_MUSE_GLIMMER = {"use_sliding_window": True, "max_window_layers": 0}


class _Config(qwen3.Config):
    block_size: int = Field(16, ge=2, le=STEP_TOKENS)
    mask_token_id: NonNegativeInt
    target_layer_ids: list[NonNegativeInt] = Field(min_length=1)
    causal: bool = False
    is_causal: bool = False
    use_swa: bool = False
    swa_window_size: NonNegativeInt | None = None
    input_embedding_scale: float | None = None
    attention_value_scale: Literal[1] | None = None
    rope_is_neox_style: Literal[True] = True

    def windowed(self, window: int | None) -> Attention:
        """A window leaves out a token's own place."""
        if window or self.use_swa:
            window = self.swa_window_size or self.sliding_window
        attention = super().windowed(window and window + 1)
        is_causal = self.causal or self.is_causal
        return attention if is_causal else replace(attention, sees_ahead="its text")


def describe(stated: Mapping[str, Any], model: Decoder) -> d.Drafter:
    family = _OF_MUSE_GLIMMER if stated.get("model_type") == "muse_glimmer_assistant" else {}
    nested, vocab_size = stated.get("dflash_config") or {}, model.head.vocab_size
    own = _Config.model_validate({"vocab_size": vocab_size, **family, **stated, **nested})
    if own.hidden_size != model.width:
        raise UnsupportedModelError.mismatch("hidden size", own.hidden_size, model.width)
    if (tokens := max(own.vocab_size, own.mask_token_id + 1)) != vocab_size:
        raise UnsupportedModelError.mismatch("vocabulary", tokens, vocab_size)
    scale = own.input_embedding_scale
    if scale and not math.isclose(scale, model.embedding.scale, rel_tol=0.01):
        raise UnsupportedModelError.feature("a scale of its own for the embeddings")
    layers = tuple(layer + 1 for layer in own.target_layer_ids)
    hidden = Activations(d.HIDDEN, len(layers) * model.width)
    embedding, features, stream = (
        Activations(name, model.width) for name in (d.EMBEDDING, d.FEATURES, d.STREAM)
    )
    return d.Drafter(
        "dflash",
        model.width,
        layers,
        reading=(
            d.Projection(features, (d.Input(hidden),), linear("fc")),
            d.normalised(features, own.norm("hidden_norm")),
        ),
        entry=(d.normalised(embedding, None, stream),),
        blocks=own.describe().blocks,
        exit=(d.normalised(stream, own.norm("norm")),),
        naming=Naming("layers.{}.", renamed=_RENAMED),
        masked=d.MaskedBlock(own.block_size, own.mask_token_id),
    )
